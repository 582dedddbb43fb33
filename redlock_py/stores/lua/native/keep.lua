-- End a claim as native/release does, and leave its lease behind. That gets an id of its own, so
-- no late request of the claim can reach it.
--
-- KEYS   the name's hash
-- ARGV   id, token, receipt and in doubt, as in native/release; then one of these pairs:
--          ran, within       the lease lasts until so long after the grant
--          detach, ttl       it lasts for so long from now, and can be adopted
--          undo detach, ''   an earlier 'detach' failed, as far as its caller knows
--          undo adopt, id    the claim's adoption failed, so the hold of this id is detached again
-- Reply  as that of native/release
--#include lib/release

local id, token, receipt, how = ARGV[1], ARGV[2] + 0, ARGV[3], ARGV[5]
local hash = open_current(KEYS[1], server_time(), id)
local hold, released = end_claim(hash, id, token, receipt, ARGV[4] == '1')

local function leave_behind(field, ends)
  if ends <= hash.now then return end
  local kept = new_claim(field, hold.terms)
  kept.status, kept.token, kept.since = HOLDER, hold.token, hold.since
  enter(hash.state, kept)
  set_lease(hash.state, kept, ends)
  put(hash, kept)
end

if how == 'ran' and released then
  leave_behind(id .. RAN, hold.since + ARGV[6])
elseif how == 'detach' and released then
  leave_behind(id .. DETACHED, hash.now + ARGV[6])
elseif how == 'undo detach' then
  local detached = get(hash, id .. DETACHED)
  if detached and detached.status == HOLDER then remove(hash, detached) end
elseif how == 'undo adopt' and hold then
  local tombstone = get(hash, ARGV[6] .. DETACHED)
  if tombstone and tombstone.status == TOMBSTONE then leave_behind(tombstone.id, tombstone.note + 0) end
end
return finish_release(hash, id, token, receipt, hold)
