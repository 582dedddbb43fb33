-- Entering and being granted, on a decoded state.
--#include codec/records
--#include lib/admission

local function admissible(state, claim)
  return fits(claim.kind, claim.permits, claim.limit, state.writers, state.readers, state.permits)
end

-- Counts a claim in (1) or out (-1).
local function count(state, claim, sign)
  local writers, readers, permits = room_for(claim.kind, sign * claim.permits)
  state.writers, state.readers = state.writers + writers, state.readers + readers
  state.permits = state.permits + permits
end

local function enter(state, claim)
  count(state, claim, 1)
  state.newest = claim.id
end

-- state.due is never later than the first lease to end, and is exact for a sole holder.
local function set_lease(state, claim, ends)
  claim.ends = ends
  if occupancy(state) == claim.permits or ends < state.due then state.due = ends end
end

-- Makes a claim that has entered a hold.
local function grant(state, claim, now, ttl)
  state.token = math.max(state.token + 1, now)
  claim.status, claim.token, claim.since = HOLDER, state.token, now
  --@lease
  set_lease(state, claim, now + ttl)
end
