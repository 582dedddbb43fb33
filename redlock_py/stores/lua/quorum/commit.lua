-- Mark a vote as part of a win, and give it the winner's token, which later grants here will exceed.
--
-- KEYS   the name's hash
-- ARGV   id, seq, token, the kind of a vote that has won
-- Reply  {'committed'}, or {'gone'} if there is no such vote or this is a late copy
--#include lib/expiry

local id, seq, token = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local hash = open_current(KEYS[1], server_time(), id)
local vote = get(hash, id)
if not vote or vote.status ~= HOLDER or seq < vote.seq then return {'gone'} end
vote.seq, vote.token, hash.state.token = seq, token, math.max(hash.state.token, token)
set_kind(vote, ARGV[4])
put(hash, vote)
save(hash, true)
return {'committed'}
