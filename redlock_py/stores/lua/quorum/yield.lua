-- Turn a vote that won no majority back into a place in the queue. Every node sorts by the same
-- tickets, so the votes gather on the oldest contender.
--
-- KEYS   the name's hash
-- ARGV   id, seq, ticket, the kind of a vote that has not won
-- Reply  {'yielded'}, or {'gone'} if there is no such vote or this is a late copy
--#include lib/offers

local id, seq = ARGV[1], tonumber(ARGV[2])
local hash = open_current(KEYS[1], server_time(), id)
local vote = get(hash, id)
-- A late copy must not take away a vote of a later attempt, which may have won.
if not vote or vote.status ~= HOLDER or seq < vote.seq then return {'gone'} end
vote.seq, vote.ticket = seq, tonumber(ARGV[3])
set_kind(vote, ARGV[4])
requeue(hash, vote)
make_offers(hash, id)
commit(hash, id, true)
return {'yielded'}
