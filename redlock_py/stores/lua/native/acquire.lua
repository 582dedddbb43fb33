-- Try for the lock, join its queue, send a heartbeat or take up an offer: whichever applies.
-- Sending it again, with the same id, repeats the grant.
--
-- KEYS   the name's hash
-- ARGV   id         the claim, as client:number
--        terms      "kind permits limit pid host owner"
--        ttl        the lease
--        seq        the request's number within the claim
--        ticket     the place that it had in the queue, or 0
--        parent     the id of the same owner's write hold, which lets a reader in, or -
--        heartbeat  where to wake it (see decode_heartbeat), or '' for a single try
-- Reply  {'granted', token}
--        {'queued', ticket, time to the next chance, 1 if it had lost its place, sibling ahead}
--        {'busy', ...} if a single try failed (see busy_reply)
--        {'late'} if this is a late copy
--#include lib/fast_acquire
local start_time, first_read = server_time(), read_fields(KEYS[1], ARGV[1])
do
  local claim = new_claim(ARGV[1], ARGV[2])
  claim.seq = ARGV[4] + 0
  local token = ARGV[5] == '0' and fast_acquire(KEYS[1], start_time, first_read, claim, ARGV[3] + 0)
  if token then return {'granted', token} end
end

--#include lib/barging
local id, terms, ttl, seq, ticket = ARGV[1], ARGV[2], ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0
local parent, heartbeat = ARGV[6], ARGV[7]
local waits = heartbeat ~= ''

local function is_late(hash)
  local claim = get(hash, id)
  if claim then return claim.status == TOMBSTONE or seq < claim.seq end
  return seq <= last_void(hash, id)
end

-- A claim that has a ticket and no record was taken for dead, or is asking ahead of later tickets.
local function restore_place(hash, claim)
  local offer = sole_offer(hash)
  if offer and earlier(claim, offer) then requeue(hash, offer) end
  if waits then
    enqueue(hash, claim)
  elseif admissible(hash.state, claim) then
    claim.status = OFFER
    enter(hash.state, claim)
  end
end

local function may_enter(hash, claim)
  local writer = parent ~= NOBODY and get(hash, parent)
  return (hash.queue.length == 0 and admissible(hash.state, claim))
    or (writer and writer.status == HOLDER) or barge(hash, claim, waits)
end

-- Another claim of the caller's client that is next in line, or ''. The client can tell whether
-- it is a stray: see strays.lua.
local function sibling_ahead(hash)
  local own, head = client_of(id), hash.queue.head
  local newest = client_of(hash.state.newest) == own and newest_inside(hash)
  if newest and newest.status == OFFER then return newest.id end
  return head ~= id and client_of(head) == own and head or ''
end

local hash = open_current(KEYS[1], start_time, id, first_read)
if is_late(hash) then return {'late'} end

local claim = get(hash, id)
local second_copy, returning = claim and claim.seq == seq, not claim and ticket > 0
if waits and (claim or returning) then record_heartbeat(hash, id, heartbeat) end
if not claim then
  claim = new_claim(id, terms)
  claim.ticket = ticket
end
claim.seq = seq
if returning then restore_place(hash, claim) end
make_offers(hash, id)

if claim.status == OFFER then
  open_window(hash, claim)
elseif not claim.status and may_enter(hash, claim) then
  enter(hash.state, claim)
elseif not claim.status and waits then
  record_heartbeat(hash, id, heartbeat)
  enqueue(hash, claim)
elseif not claim.status then
  hash.must_write = true  -- so that a WAIT shows whether the replicas know of the holder
  commit(hash, id, true)
  return busy_reply(hash)
end

if claim.status == WAITER then
  commit(hash, id)
  return {'queued', claim.ticket, next_chance(hash), returning and 1 or 0, sibling_ahead(hash)}
elseif claim.status ~= HOLDER then
  grant(hash.state, claim, hash.now, ttl)
elseif not second_copy then
  set_lease(hash.state, claim, math.max(claim.ends, hash.now + ttl))
end
put(hash, claim)  -- even if nothing has changed, so that a WAIT covers it
commit(hash, id)
return {'granted', claim.token}
