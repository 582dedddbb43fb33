-- Wait for holds to end, or for one to begin.
--
-- KEYS   the name's hash
-- ARGV   as in lib/watchers; then one of
--          ended  wait until the holds that began by the ticket have ended. 0 stands for now.
--          begun  wait for a hold whose token is greater than the ticket
-- Reply  as in lib/watchers. 'passed' ends with the token and terms of the oldest hold, or 0 and ''.
--#include lib/watchers

local id, ticket = ARGV[1], ARGV[3] + 0
local hash = open_current(KEYS[1], server_time(), NOBODY)

-- An adopted hold has a new token and its old `since`. For a provisional one it is the other way.
local function began(hold)
  return math.min(hold.since, hold.token)
end

local oldest
local function consider(hold)
  if hold and hold.status == HOLDER and hold.ends > hash.now and not is_left_by(RAN, hold)
      and not (oldest and began(oldest) <= began(hold)) then
    oldest = hold
  end
end

local newest = newest_inside(hash)
if newest and newest.permits == occupancy(hash.state) then
  consider(newest)
elseif occupancy(hash.state) > 0 then
  each_stored(hash, function(field, status) consider(status == HOLDER and get(hash, field)) end)
end

local last_passed
if ARGV[5] == 'begun' then
  last_passed = oldest and oldest.token - 1 or -1
else
  if ticket == 0 then ticket = hash.state.token end
  last_passed = oldest and began(oldest) - 1 or hash.state.token
end
if ticket <= last_passed or (ARGV[5] == 'ended' and not oldest) then
  unwatch(hash, id)
  return {'passed', 0, last_passed, oldest and oldest.token or 0, oldest and oldest.terms or ''}
end
watch(hash, id, ARGV[2], ARGV[4])
return {'watching', ticket, oldest and oldest.ends - hash.now or ALIVE, 0}
