-- Try for the lock, join its queue, check in, or take up an offer: whichever applies.
-- Sending it again, with the same id, repeats the grant.
--
-- KEYS   the name's hash
-- ARGV   id      the claim, as client:number
--        terms   "kind permits limit pid host owner"
--        line    "ttl seq ticket parent inbox", where
--          ttl     is the lease
--          seq     is the request's number within the claim
--          ticket  is the place that it had in the queue, or 0
--          parent  is the id of the same owner's write hold, or -
--          inbox   is where to wake it (see check_in), or empty for a single try
-- Reply  the token, if granted
--        {ticket, time to the next chance, 1 if it had lost its place, sibling ahead}, if queued
--        {now, obstacle}, if a single try failed
--        {}, if this is a late copy
local name, id, terms, line = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
--#include parts/read
local now, fields = server_time(), read(name, id)
--#include parts/quick_acquire
--#include parts/quick_claim
--#include parts/queue
--#include parts/turn

local ttl, seq, ticket, parent, inbox = match(line, '(%d+) (%d+) (%d+) (%S+) (.*)')
ttl, seq, ticket = tonumber(ttl), tonumber(seq), tonumber(ticket)
local claim = open_current(name, id, fields)
if claim and (claim.status == TOMBSTONE or seq < claim.seq) then return {} end
local revoked = not claim and get('~' .. id)
if revoked and seq <= tonumber(revoked.note) then
  make_offers(id)
  settle(id, true)
  return {}
end
local repeated = claim and claim.status == HOLDER and seq == claim.seq

local waits, returning = inbox ~= '', not claim and ticket > 0
if waits and (claim or returning) then check_in(id, inbox) end
if not claim then
  local kind, permits, limit = match(terms, '(.) (%d+) (%d+)')
  claim = {id = id, terms = terms, kind = kind, permits = tonumber(permits),
           limit = tonumber(limit), ticket = ticket, status = false, ends = 0}
end
claim.seq = seq

if returning then
  local offer = sole_offer()
  if offer and earlier(claim, offer) then withdraw(offer) end
  if waits then
    enqueue(claim)
  elseif admissible(claim) then
    claim.status = OFFER
    enter(claim)
  end
end
make_offers(id)

if not claim.status then
  local writer = parent ~= NOBODY and get(parent)
  if (queue.length == 0 and admissible(claim)) or (writer and writer.status == HOLDER)
      or take_turn(claim, waits) then
    enter(claim)
  elseif waits then
    check_in(id, inbox)
    enqueue(claim)
  else
    state.touched = true  -- so that a WAIT shows whether the replicas know of the holder
    settle(id, true)
    return {now, obstacle()}
  end
elseif claim.status == OFFER then
  start_turn(claim)
end

if claim.status == WAITER then
  settle(id)
  return {claim.ticket, next_chance(), returning and 1 or 0, sibling_ahead(id)}
end
grant(claim, repeated and 0 or ttl)  -- the lease counts from the first copy
settle(id)
return claim.token
