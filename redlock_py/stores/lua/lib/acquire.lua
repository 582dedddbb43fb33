-- The general acquire: try for the lock, join its queue or take up an offer, whichever applies.
--#include lib/barging

-- The arguments of native/acquire. A script may add `on_grant`, a function of the hash and the hold.
local function read_request()
  return {id = ARGV[1], terms = ARGV[2], ttl = ARGV[3] + 0, seq = ARGV[4] + 0, ticket = ARGV[5] + 0,
          parent = ARGV[6], heartbeat = ARGV[7], takes_grant = ARGV[8] == '1'}
end

local function is_late(hash, asked)
  local claim = get(hash, asked.id)
  if claim then return claim.status == TOMBSTONE or asked.seq < claim.seq end
  return asked.seq <= last_void(hash, asked.id)
end

-- A claim that has a ticket and no record was taken for dead, or is asking ahead of later tickets.
local function restore_place(hash, claim, waits)
  local offer = sole_offer(hash)
  if offer and earlier(claim, offer) then requeue(hash, offer) end
  if waits then
    enqueue(hash, claim)
  elseif admissible(hash.state, claim) then
    claim.status = OFFER
    enter(hash.state, claim)
  end
end

local function may_enter(hash, claim, parent, waits)
  local writer = parent ~= NOBODY and get(hash, parent)
  return (hash.queue.length == 0 and admissible(hash.state, claim))
    or (writer and writer.status == HOLDER) or barge(hash, claim, waits)
end

local function acquire(hash, asked)
  --@late_acquire
  if is_late(hash, asked) then return {'late'} end
  local id, waits = asked.id, asked.heartbeat ~= ''
  local claim = get(hash, id)
  local second_copy, returning = claim and claim.seq == asked.seq, not claim and asked.ticket > 0
  if waits and (claim or returning) then record_heartbeat(hash, id, asked.heartbeat) end
  if not claim then
    claim = new_claim(id, asked.terms)
    claim.ticket = asked.ticket
  end
  claim.seq = asked.seq
  if returning and waits and not find_place(hash, claim, true) then
    commit(hash, id)
    return {'again', ''}
  end
  if returning then restore_place(hash, claim, waits) end
  make_offers(hash, id)

  if claim.status == OFFER then
    open_window(hash, claim)
  elseif not claim.status and may_enter(hash, claim, asked.parent, waits) then
    enter(hash.state, claim)
  elseif not claim.status and waits then
    record_heartbeat(hash, id, asked.heartbeat)
    enqueue(hash, claim)
  elseif not claim.status then
    hash.must_write = true  -- so that a WAIT shows whether the replicas know of the holder
    commit(hash, id, true)
    return hash.unfinished and {'again', ''} or busy_reply(hash)
  end

  put(hash, claim)  -- even if nothing has changed, so that a WAIT covers it
  if claim.status == WAITER then
    set_takes_grant(claim, asked.takes_grant)
    commit(hash, id)
    return {'queued', claim.ticket, next_chance(hash), returning and 1 or 0,
            sibling_ahead(hash, id), hash.now}
  elseif claim.status ~= HOLDER then
    grant(hash.state, claim, hash.now, asked.ttl)
    if asked.on_grant then asked.on_grant(hash, claim) end
  elseif is_provisional(claim) or not second_copy then
    give_full_lease(hash, claim, asked.ttl)
  end
  commit(hash, id)
  --@grant_reply
  return {'granted', claim.token}
end
