-- Count who is inside.
--
-- KEYS   the name's hash
-- Reply  {'inside', writers, readers, permits, the last token, now}, with the tag 'again' if
--        there was too much to do before those were known
--#include lib/offers

local hash = open_current(KEYS[1], server_time(), NOBODY)
make_offers(hash, NOBODY)
commit(hash, NOBODY, true)
local state = hash.state
local tag = hash.unfinished and 'again' or 'inside'
return {tag, state.writers, state.readers, state.permits, state.token, hash.now}
