-- Take over a hold that has been detached. Sending it again, with the same id, repeats the grant.
--
-- KEYS   the name's hash
-- ARGV   as in native/acquire, for a single try; then the id of the claim that was detached
-- Reply  as that of native/acquire, or {'gone'} if there is no such hold
--#include lib/acquire
--#include lib/left_behind

local asked = read_request()
local hash = open_current(KEYS[1], server_time(), asked.id)
if is_late(hash, asked) then return {'late'} end

if not get(hash, asked.id) then
  local detached, hold = get(hash, ARGV[9] .. DETACHED), new_claim(asked.id, asked.terms)
  --@transfer_stands
  local stands = detached and detached.status == HOLDER and detached.ends > hash.now
  if not stands or match(detached.terms, '%S+ %d+ %d+') ~= match(hold.terms, '%S+ %d+ %d+') then
    touch(hash.key)
    return {'gone'}
  end
  --@transfer_removed
  remove(hash, detached)
  --@transfer_moved
  turn_away(hash, detached.id, format(MOVED, detached.ends, hold.id))  -- also for 'undo adopt'
  --@item_adopted
  move_item(hash, detached.id, hold.id)
  enter(hash.state, hold)
  grant(hash.state, hold, hash.now, asked.ttl)
  -- It is the same hold, also to those who wait for it to end.
  hold.since = math.min(detached.since, detached.token)
  hold.terms = hold.terms .. '\0' .. format('%d', first_token(detached))
  --@adopted
  put(hash, hold)
end
return acquire(hash, asked)
