-- Who is inside, and until when. An offer takes up room just as a hold does.
--#include parts/hash

-- The admission rule: the only thing that tells the primitives apart.
local function admissible(claim)
  if claim.kind == READ then
    return state.writers + state.permits == 0
  elseif claim.kind == PERMIT then
    return state.writers + state.readers == 0 and state.permits + claim.permits <= claim.limit
  end
  return occupancy() == 0
end

local function count(claim, sign)
  local field = claim.kind == READ and 'readers' or claim.kind == PERMIT and 'permits' or 'writers'
  state[field] = state[field] + sign * claim.permits
end

-- state.due is never later than the first lease to end, and is exact for a sole holder.
local function set_lease(claim, ends)
  claim.ends = ends
  if occupancy() == claim.permits or ends < state.due then state.due = ends end
  if ends > state.needed then state.needed = ends end
  put(claim)
end

local function enter(claim)
  count(claim, 1)
  state.newest = claim.id
end

-- Makes a claim that has entered a hold, if it is not one yet, for at least ttl from now.
local function grant(claim, ttl)
  if claim.status ~= HOLDER then
    state.token = math.max(state.token + 1, now)
    claim.status, claim.token, claim.since, claim.depth = HOLDER, state.token, now, '1'
    claim.ends = 0
  end
  set_lease(claim, math.max(claim.ends, now + ttl))
end

local function remove(record)
  if record.status == HOLDER or record.status == OFFER then count(record, -1) end
  delete(record.id)
end

-- Ends a record without its client's doing. A late copy of a hold's acquire must not bring the
-- hold back, but a new request may, as its client may never have heard of the grant.
local function revoke(record)
  remove(record)
  if record.status == HOLDER then
    put({id = '~' .. record.id, status = TOMBSTONE, ends = now + LATEST,
         note = format('%d', record.seq)})
  end
end

-- Calls visit(id, status, ends) for every record but the waiters'.
local function each_record(visit)
  local fields = call('HGETALL', key)
  for i = 1, #fields, 2 do
    local id, status, ends = fields[i], match(fields[i + 1], '^([hoxc]) (%d+)')
    if status then visit(id, status, tonumber(ends)) end
  end
end

-- Reads the whole hash, but only when a lease may have ended, or once a minute for litter.
-- Holders renew twice in that time, and the pause grows with their number, so the cost per
-- request stays flat.
local function sweep()
  local first, holders = now + LINGER, 0
  each_record(function(id, status, ends)
    if ends <= now then
      local record = get(id)
      if record.ends <= now then revoke(record) end  -- this very sweep may have rewritten it
    elseif status == HOLDER or status == OFFER then
      first, holders = math.min(first, ends), holders + 1
    end
  end)
  state.due, state.tidy, state.swept = math.max(first, now + holders * 50), now + LINGER, true
end

-- Opens the hash as it stands now, and returns the caller's record if it has one.
local function open_current(name, id, fields)
  open(name, id, fields)
  if now >= state.tidy or (now >= state.due and occupancy() > 0) then sweep() end
  local record = records[id]
  if record and record.status ~= WAITER and record.ends <= now then revoke(record) end
  return records[id]
end
