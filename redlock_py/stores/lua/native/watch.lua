-- Wait for holds to end, or for one to begin.
--
-- KEYS   the name's hash
-- ARGV   as in lib/watchers; then one of
--          ended  wait until the holds that began by the ticket have ended. 0 stands for now.
--          reserved  the same, but only for reservations of once()
--          begun  wait for a hold whose token is greater than the ticket
--        and the id of the hold that it was last told to wait for, or -
-- Reply  as in lib/watchers. 'passed' ends with the token and terms of a hold, or 0 and ''.
--#include lib/watchers

local id, ticket, until_begun = ARGV[1], ARGV[3] + 0, ARGV[5] == 'begun'
local hash = open_current(KEYS[1], server_time(), NOBODY)
if ticket == 0 and not until_begun then ticket = hash.state.token end

-- An adopted hold has a new token and its old `since`. For a provisional one it is the other way.
local function began(hold)
  return math.min(hold.since, hold.token)
end

-- Returns the hold if it decides the answer: it is the new one, or one that has yet to end.
local oldest
local function deciding(hold)
  if not hold or hold.status ~= HOLDER or hold.ends <= hash.now or is_left_by(RAN, hold) then return end
  if ARGV[5] == 'reserved' and hold.kind ~= RESERVED then return end
  if not oldest or began(hold) < began(oldest) then oldest = hold end
  if until_begun then return hold.token > ticket and hold end
  return began(hold) <= ticket and hold
end

-- There may be thousands of holds, so this stops at the first that decides. Their order is
-- arbitrary, so about half of the rest end before that one does, and few searches are needed.
local function search()
  local cursor = '0'
  repeat
    local page = call('HSCAN', hash.key, cursor, 'COUNT', 100)
    for i = 1, #page[2], 2 do
      local hold = peek_record(page[2][i + 1]) == HOLDER and deciding(get(hash, page[2][i]))
      if hold then return hold end
    end
    cursor = page[1]
  until cursor == '0'
end

local newest = newest_inside(hash)
local found = deciding(get(hash, ARGV[6])) or deciding(newest)
  or (occupancy(hash.state) > (newest and newest.permits or 0) and search())

if until_begun and found then
  unwatch(hash, id)
  return {'passed', 0, found.token - 1, found.token, found.terms}
elseif until_begun then
  watch(hash, id, ARGV[2], ARGV[4], {''})
  return {'watching', ticket, ALIVE, 0, NOBODY}
elseif found then
  watch(hash, id, ARGV[2], ARGV[4], {found.id})
  return {'watching', ticket, found.ends - hash.now, 0, found.id}
end
unwatch(hash, id)
if oldest then return {'passed', 0, began(oldest) - 1, oldest.token, oldest.terms} end
return {'passed', 0, hash.state.token, 0, ''}
