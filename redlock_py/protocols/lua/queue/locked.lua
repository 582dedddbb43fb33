-- Count who is inside.
--
-- KEYS   the name's hash
-- Reply  {writers, readers, permits, the last token, now}
--#include parts/read
local now = server_time()
--#include parts/queue

open_current(KEYS[1], NOBODY)
make_offers(NOBODY)
settle(NOBODY, true)
return {state.writers, state.readers, state.permits, state.token, now}
