-- The places of those who wait for a name's windows, in order of arrival.
--
-- A place sets its permits aside: a later caller passes only if there are enough for both. Waiters
-- sleep until the time that they were told, and are woken only if their chance comes sooner.
--#include limiter/window
local MOST_PLACES = 32  -- for each window. Later waiters get theirs as they move up.
local CROWDED = 40      -- a name with so many gives a window no more than two
local MOST_ROUNDS = 1000  -- keeps a time exact in a double
local PLACE = '(%d+) (%d+) ((%d+) (%d+) (%S+) (%d+) (%d+) ([^\n]*))\n'

-- The earliest time at which `wanted` permits fit under `limit`, and how many are left then. For
-- more than the limit, it counts on all of them being taken again as soon as they come back.
local function chance(window, wanted, limit)
  local rounds = floor((wanted - 1) / limit)
  --@earliest_chance
  local left, at = (rounds + 1) * limit - window.spent - wanted, max(window.name.now, window.name.paused_until)
  local first = 1
  while left < 0 do
    local time, back, after = match(window.log, ENTRY, first)
    if not time then time, back = window.at, window.permits end
    left, at, first, work = left + back, max(at, time + window.per), after, work + 1
    if not after then break end
  end
  return at + math.min(rounds, MOST_ROUNDS) * window.per, left
end

-- `text` is the field `places`. Leaves out those whose waiters have not asked again in time.
local function open_places(name, text)
  local places = {}
  for ends, told, rest, field, ticket, id, permits, limit, who in string.gmatch(text or '', PLACE) do
    if ends + 0 > name.now then
      places[#places + 1] = {ends = ends + 0, told = told + 0, rest = rest, field = field, id = id,
                             ticket = ticket + 0, permits = permits + 0, limit = limit + 0, who = who}
    end
    work = work + 5
  end
  return places
end

local function encode_places(places)
  local lines = {}
  for n, place in ipairs(places) do lines[n] = format('%d %d ', place.ends, place.told) .. place.rest .. '\n' end
  return table.concat(lines)
end

-- An id ends in its number, so a shorter one is earlier.
local function is_before(place, waiter)
  if place.ticket ~= waiter.ticket then return place.ticket < waiter.ticket end
  return #place.id < #waiter.id or (#place.id == #waiter.id and place.id < waiter.id)
end

-- Takes the waiter's own place out. Returns the permits that are set aside ahead of it, or for a
-- newcomer, all of them. Its client knows of `known` permits of its own earlier waiters.
local function leave_place(window, waiter, client, known)
  local places, is_last = window.name.places, not waiter or waiter.is_new
  local ahead = is_last and window.all_places  -- so that a batch of newcomers adds them up once
  if not ahead then
    ahead = {own = 0, others = 0, count = 0}
    for n = #places, 1, -1 do
      local place = places[n]
      if place.field == window.field and waiter and place.id == waiter.id then
        table.remove(places, n)
      elseif place.field == window.field and (is_last or is_before(place, waiter)) then
        local whose = string.sub(place.id, 1, #client) == client and 'own' or 'others'
        ahead[whose], ahead.count = ahead[whose] + place.permits, ahead.count + 1
      end
    end
    window.all_places, work = is_last and ahead, work + #places / 2
  end
  --@set_aside
  return ahead.others + max(ahead.own, known)
end

-- Returns whether there was room for it. If need be, the last place makes room.
local function take_place(window, waiter, permits, limit, told)
  local name, count, last, position = window.name, 0, nil, 1
  local most = #name.places < CROWDED and MOST_PLACES or 2
  if waiter.is_new and window.all_places and window.all_places.count >= most then return false end
  for n, place in ipairs(name.places) do
    if place.field == window.field then count, last = count + 1, n end
    if is_before(place, waiter) then position = n + 1 end
  end
  window.all_places, work = nil, work + #name.places / 2
  if count >= most then
    if position > last then return false end
    table.remove(name.places, last)
  end
  table.insert(name.places, position, {
    ends = name.now + waiter.lasts, told = told, field = window.field, id = waiter.id,
    ticket = waiter.ticket, permits = permits, limit = limit,
    rest = format('%s %d %s %d %d ', window.field, waiter.ticket, waiter.id, permits, limit) .. waiter.who,
  })
  name.in_use_until = max(name.in_use_until, name.now + waiter.lasts)
  return true
end

-- If the ACL denies the message, the waiter finds out at its next heartbeat.
local function wake(name, place, sharded)
  local stem = sharded and name.key .. ':' or match(name.key, '^[^{]*') .. 'inbox:'
  redis.pcall(sharded and 'SPUBLISH' or 'PUBLISH', stem .. match(place.id, '^[^:]*'), place.id)
  place.told = 0
end

-- Wakes a window's first waiter, if it can pass sooner than it was told. Its request wakes the next.
local function wake_first(window, sharded)
  for _, place in ipairs(window.name.places) do
    if place.field == window.field then
      --@wake_sooner
      if chance(window, place.permits, place.limit) < place.told then wake(window.name, place, sharded) end
      return
    end
  end
end
