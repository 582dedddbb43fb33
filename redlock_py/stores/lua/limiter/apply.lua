-- Applies a batch of one client's steps to rate limiters, in order.
--
-- A client has one batch under way for each first key, and numbers them. The reply to the last is
-- kept there as a receipt, so a second copy gets the same reply, and a late one does nothing.
--
-- KEYS   the names' hashes
-- ARGV   the client's id, the batch's number, 's' or 'p' for sharded or plain channels, 'pin' or '';
--        then for each step a verb, a waiter, and how many parts follow. A part is the index of a
--        key, per, limit, and three more:
--          take    permits, those of the client's earlier waiters, '1' to keep a place here
--                  It spends in all its windows, or in none. A waiter that is refused also gets a
--                  place in the window that it has longest to wait for.
--          look    the same, but it spends nothing
--          settle  permits to add or take off, the name's id, the time that they were spent at
--          pause   for how long
--          clear   nothing. It has to be alone in its batch.
--        A waiter is '' for a single try, or "ID TICKET LEAD LASTS WHO". It takes a grant for up to
--        LEAD ahead, and its place LASTS so long. A TICKET of 0 becomes the server's time plus the
--        number of steps before it, so that a client's places are in the order of its own line.
-- Reply  a text: the batch's number, the server's time, each key's id and time, and for each step
--        that there was time for: 1 if granted, 2 if it has a place, or else 0; how long to wait;
--        and for each part the permits left, and how far ahead its grant or its chance lies
--        {'format 1', index of the key} or {'late'}
--#include limiter/fast_take
if fast_reply then return fast_reply end

--#include limiter/places
--#include limiter/refund
--#include limiter/sweep
local MOST_WORK = 600  -- under a millisecond

local client, sharded = ARGV[1], ARGV[3] == 's'
local names, windows, last_receipt = {}, {}, first_read[4]

-- The window of the part at ARGV[part], or nothing if its key is in format 1.
local function window_of(part)
  local index, field = ARGV[part] + 0, ARGV[part + 1]
  local name = names[index]
  if name and name[field] then return name[field] end
  local stored = part == 8 and first_read or call('HMGET', KEYS[index], 'state', 'places', field)
  if not name then
    name = open_name(KEYS[index], stored[1])
    if not name then return end
    name.stored_places, name.places = stored[2], stored[2] and open_places(name, stored[2]) or {}
    names[index] = name
  end
  local window = open_window(name, field, stored[3])
  name[field], windows[#windows + 1], work = window, window, work + 30
  return window
end

local function read_waiter(text, new_ticket)
  local id, ticket, lead, lasts, who = match(text, '^(%S+) (%d+) (%d+) (%d+) (.*)')
  return {id = id, lead = lead + 0, lasts = lasts + 0, who = who, is_new = ticket == '0',
          ticket = ticket ~= '0' and ticket + 0 <= new_ticket and ticket + 0 or new_ticket}
end

-- `first` and `last` are where its first and last parts are in ARGV.
local function take(spends, waiter, first, last)
  local found, wait, slowest = {}, 0, first
  for part = first, last, 6 do
    local window, ahead = window_of(part), ARGV[part + 4] + 0
    if window.name.places[1] then ahead = leave_place(window, waiter, client, ahead) end
    local at, left = chance(window, ahead + ARGV[part + 3], ARGV[part + 2] + 0)
    found[part] = {window, at, left + ahead}
    if at - window.name.now > wait then wait, slowest = at - window.name.now, part end
  end

  local granted, status, text = spends and wait <= (waiter and waiter.lead or 0), 0, ''
  for part = first, last, 6 do
    local window, at, left = found[part][1], found[part][2], found[part][3]
    local limit, permits = ARGV[part + 2] + 0, ARGV[part + 3] + 0
    if granted then
      status, at, window.limit, window.changed = 1, spend(window, permits, window.name.now + wait), limit, true
    else
      -- What a window grants now is back within its `per`, so a longer wait needs no place there.
      local keeps = ARGV[part + 5] == '1' and wait <= window.per
      local wants_place = waiter and waiter.lasts > 0 and (keeps or (spends and part == slowest))
      if wants_place and take_place(window, waiter, permits, limit, at) then status = 2 end
      left = max(limit - window.spent, 0)
    end
    text = text .. format(' %d %d', left, at - window.name.now)
  end
  return format(' %d %d', status, wait) .. text
end

local function change(verb, part)
  local window, amount = window_of(part), ARGV[part + 3] + 0
  local name = window.name
  window.limit, window.changed = ARGV[part + 2] + 0, verb ~= 'clear'
  if verb == 'settle' and amount > 0 then
    spend(window, amount, name.now)
  elseif verb == 'settle' then
    if ARGV[part + 4] == name.id then refund(window, -amount, ARGV[part + 5] + 0) end
  elseif verb == 'pause' then
    name.paused_until = max(name.paused_until, name.now + amount)
    name.in_use_until = max(name.in_use_until, name.paused_until)
  else  -- The name's clock skips to when all has run out. Only the places move with it.
    local skip = max(name.in_use_until - name.now, 0)
    name.now, name.was_in_use_until = name.now + skip, -1  -- so that it gets a new expiry
    for _, place in ipairs(name.places) do
      place.ends = place.ends + skip
      name.in_use_until = max(name.in_use_until, place.ends)
      wake(name, place, sharded)
    end
  end
end

if not window_of(8) then return {'format 1', 1} end
if last_receipt then
  local number = match(last_receipt, '^%d+')
  --@late_batch
  if number + 0 > ARGV[2] + 0 then return {'late'} end
  --@resent_batch
  if number == ARGV[2] then
    call('HSET', KEYS[1], receipt, last_receipt)  -- so that a WAIT covers it
    return last_receipt
  end
end

local results, step = {}, 5
repeat
  local verb, waiter, first = ARGV[step], ARGV[step + 1], step + 3
  step = first + 6 * ARGV[step + 2]
  for part = first, step - 6, 6 do
    if not window_of(part) then return {'format 1', ARGV[part] + 0} end
    work = work + 8
  end
  if verb == 'take' or verb == 'look' then
    waiter = waiter ~= '' and read_waiter(waiter, server_now + #results)
    results[#results + 1] = take(verb == 'take', waiter, first, step - 6)
  else
    for part = first, step - 6, 6 do change(verb, part) end
    results[#results + 1] = string.rep(' 0 0', 1 + ARGV[first - 1])
  end
until step > #ARGV or work >= MOST_WORK

local reply = format('%s %d', ARGV[2], server_now)
for index = 1, #KEYS do
  reply = reply .. (names[index] and format(' %s %d', names[index].id, names[index].now) or ' 0 0')
end
reply = reply .. table.concat(results)

for index, name in pairs(names) do
  local fields = index == 1 and {receipt, reply} or {}
  if is_sweep_due(name) and (work < MOST_WORK or index == 1) then sweep(name) end
  for _, window in ipairs(windows) do
    if window.name == name then
      if name.places[1] then wake_first(window, sharded) end
      for _, word in ipairs(window.changed and {encode_window(window)} or {}) do fields[#fields + 1] = word end
    end
  end
  local places = name.places[1] and encode_places(name.places)
  if places and places ~= name.stored_places then
    fields[#fields + 1] = 'places'
    fields[#fields + 1] = places
  end
  save_name(name, ARGV[4] == 'pin', (table.unpack or unpack)(fields))  -- some servers have Lua 5.4
  if name.stored_places and not places then call('HDEL', name.key, 'places') end
end
return reply
