-- Say who is in a waiter's way. Changes nothing.
--
-- KEYS   the name's hash
-- Reply  {'busy', ...} (see busy_reply)
--#include lib/offers

local hash = open(KEYS[1], server_time(), NOBODY, read_fields(KEYS[1], NOBODY))
hash.queue.length = 0  -- it would count the caller among the others who wait
return busy_reply(hash)
