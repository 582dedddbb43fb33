-- The first and last steps of a release. The arguments are those of native/release.
--#include lib/offers

-- Returns the claim if it was a hold, and whether that had the caller's token.
local function end_claim(hash, id, token, receipt, in_doubt)
  local claim = get(hash, id)
  local hold = claim and claim.status == HOLDER and claim
  local released = hold and hold.token == token
  --@removal
  if claim and claim.status ~= TOMBSTONE then remove_claim(hash, claim) end
  if get(hash, VOID .. id) then remove(hash, get(hash, VOID .. id)) end
  --@release_tombstone
  if in_doubt then turn_away(hash, id, '') end
  if released and receipt ~= '' then put_tombstone(hash, receipt, id) end
  return hold, released
end

-- Offers the lock on, saves, and gives the reply.
local function finish_release(hash, id, token, receipt, hold)
  make_offers(hash, id)
  commit(hash, id, true)
  if not next(hash.changed) then touch(hash.key) end
  if token == 0 then return busy_reply(hash) end
  local released = hold and hold.token == token
  if released or (get(hash, receipt) and get(hash, receipt).note == id) then return {'released'} end
  local known = not hold and token > tonumber(hash.state.floor) and token <= hash.state.token
  return {known and 'absent' or 'gone'}
end
