-- Wait for holds to end, or for one to begin.
--
-- KEYS   the name's hash
-- ARGV   as in lib/watchers; then one of
--          ended  wait until the holds that began by the ticket have ended. 0 stands for now.
--          reserved  the same, but only for reservations of once()
--          begun  wait for a hold whose token is greater than the ticket
--        the id of the hold that it was last told to wait for, or -
--        and what the last reply said to resume with, or ''
-- Reply  as in lib/watchers. 'passed' ends with the token and terms of a hold, or 0 and ''.
--#include lib/watchers
--#include lib/left_behind

local id, ticket, until_begun = ARGV[1], ARGV[3] + 0, ARGV[5] == 'begun'
local hash = open_current(KEYS[1], server_time(), NOBODY)
local first_ticket, cursor = match(ARGV[7], '(%d+) (.+)')
if ticket == 0 and not until_begun then ticket = tonumber(first_ticket) or hash.state.token end

-- Returns the hold if it decides the answer: it is the new one, or one that has yet to end.
local oldest
local function deciding(hold)
  if not hold or hold.status ~= HOLDER or hold.ends <= hash.now or is_left_by(RAN, hold) then return end
  if ARGV[5] == 'reserved' and not is_reservation(hold.kind) then return end
  if not oldest or first_token(hold) < first_token(oldest) then oldest = hold end
  if until_begun then return hold.token > ticket and hold end
  return first_token(hold) <= ticket and hold
end

local newest, rest = newest_inside(hash), false
local found = deciding(get(hash, ARGV[6])) or deciding(newest)
if not found and occupancy(hash.state) > (newest and newest.permits or 0) then
  -- There may be thousands of holds, so this stops at the first that decides. Their order is
  -- arbitrary, so about half of the rest end before that one does, and few searches are needed.
  rest = scan_holds(hash, cursor or '0', function(hold)
    found = deciding(hold)
    return found
  end)
end

if rest then
  finish(hash)
  return {'again', format('%d %s', ticket, rest)}
elseif until_begun and found then
  unwatch(hash, id)
  --@leader_reply
  return {'passed', 0, found.token - 1, found.token, found.terms}
elseif until_begun then
  watch(hash, id, ARGV[2], ARGV[4], {''})
  return {'watching', ticket, ALIVE, NOBODY}
elseif found then
  watch(hash, id, ARGV[2], ARGV[4], {found.id})
  return {'watching', ticket, found.ends - hash.now, found.id}
end
unwatch(hash, id)
-- A search that was resumed has not seen them all, and so speaks only for this ticket.
local passed = cursor and ticket or (oldest and first_token(oldest) - 1) or hash.state.token
return {'passed', 0, passed, oldest and oldest.token or 0, oldest and oldest.terms or ''}
