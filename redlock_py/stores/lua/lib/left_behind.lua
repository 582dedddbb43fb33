-- Leases that outlast their claim: the window of a run of once(), and a detached hold. Each has an
-- id of its own, so no late request of the claim can reach it.
--#include lib/hash

-- A window's `seq` says how its run has gone. One that is BEGUN and has no hold beside it is dead.
local DONE, BEGUN, FAILED, UNDONE = 0, 1, 2, 3
local LAST_RUN = 'ran'  -- for those who waited for a run: its ending, a comma and its token

local function leave_behind(hash, hold, field, ends, seq)
  if ends <= hash.now then return end
  local kept = new_claim(field, hold.terms)
  kept.status, kept.token, kept.since, kept.seq = HOLDER, hold.token, hold.since, seq or 0
  enter(hash.state, kept)
  set_lease(hash.state, kept, ends)
  put(hash, kept)
end

local function take_back(hash, field)
  local kept = get(hash, field)
  if kept and kept.status == HOLDER then remove(hash, kept) end
end

-- The token with which a hold began. An adopted one has a new token, and this one after its terms.
local function first_token(hold)
  local cut = not has_value(hold.kind) and string.find(hold.terms, '\0', 1, true)
  return cut and tonumber(string.sub(hold.terms, cut + 1)) or hold.token
end
