-- All that tells the primitives apart. No other file looks at a claim's kind.
--#include codec/holds
local LOCK, READ, PERMIT = 'l', 'r', 's'  -- every other kind is exclusive and strictly fair

-- The admission rule: whether a claim fits beside those that are inside.
local function admissible(state, claim)
  if claim.kind == READ then
    return state.writers + state.permits == 0
  elseif claim.kind == PERMIT then
    return state.writers + state.readers == 0 and state.permits + claim.permits <= claim.limit
  end
  return occupancy(state) == 0
end

-- Counts a claim in (1) or out (-1). An offer takes up room just as a hold does.
local function count(state, claim, sign)
  local field = claim.kind == READ and 'readers' or claim.kind == PERMIT and 'permits' or 'writers'
  state[field] = state[field] + sign * claim.permits
end

-- Whether a claim may pass others that allow it too, and be passed by them.
local function allows_barging(claim)
  return claim.kind == LOCK
end
