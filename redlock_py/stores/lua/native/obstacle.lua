-- Say who is in a waiter's way. Changes nothing.
--
-- KEYS   the name's hash
-- Reply  {'busy', ...} (see busy_reply)
--#include lib/offers

return busy_reply(open(KEYS[1], server_time(), NOBODY, read_fields(KEYS[1], NOBODY)))
