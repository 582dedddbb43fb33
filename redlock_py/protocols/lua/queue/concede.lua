-- Quorum: turn a vote that won no majority back into a place in the queue. Every node sorts by
-- the same tickets, so the votes gather on the oldest contender.
--
-- KEYS   the name's hash
-- ARGV   id, seq, ticket
-- Reply  1 if there was such a vote, else 0
local id, seq, ticket = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
--#include parts/read
local now = server_time()
--#include parts/queue

local vote = open_current(KEYS[1], id)
-- A late copy must not take away a vote of a later attempt, which may have won.
if not vote or vote.status ~= HOLDER or seq < vote.seq then return 0 end
vote.seq, vote.ticket, vote.terms = seq, ticket, CANDIDATE .. string.sub(vote.terms, 2)
withdraw(vote)
make_offers(id)
settle(id, true)
return 1
