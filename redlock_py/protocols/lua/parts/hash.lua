-- One name's hash: open() reads it, records change in memory, and save() writes them together,
-- so a script that fails halfway has changed nothing.
-- Needs parts/read, and the local `now`.
--#include parts/records

local key, stored, records, changed
local state  -- the last token, and the holders in sum
local queue  -- the two ends of the list of waiters
local turn   -- see parts/turn

local function open(name, id, fields)
  key, stored = name, fields or read(name, id)
  records, changed = {[id] = stored[4] and decode(id, stored[4])}, {}
  records['~' .. id] = stored[6] and decode('~' .. id, stored[6])
  local text = stored[1] or format('1 %d %d 0', now - 1, now - 1)
  local floor, token, expires, inside = match(text, '^1 (%d+) (%d+) (%d+)(.*)')
  if not floor then
    error('LOCKFORMAT it is stored in format ' .. string.sub(match(text, '%w*'), 1, 9)
      .. ', and this release reads only format 1: upgrade redlock-toolkit')
  end
  local writers, readers, permits, due, newest = match(inside, '(%d+) (%d+) (%d+) (%d+) (%S+)')
  state = {floor = floor, token = tonumber(token), expires = tonumber(expires), needed = 0,
           writers = tonumber(writers or 0), readers = tonumber(readers or 0),
           permits = tonumber(permits or 0), due = tonumber(due or 0), newest = newest,
           tidy = stored[5] and tonumber(stored[5]) or now + LINGER}
  queue, turn = {length = 0, head = NOBODY, tail = NOBODY}, nil
  if stored[2] then
    local length, head, tail = match(stored[2], '(%d+) (%S+) (%S+)')
    queue.length, queue.head, queue.tail = tonumber(length), head, tail
  end
  if stored[3] then
    local ends, kept, client = match(stored[3], '(%d+) (%d) (%S+)')
    turn = now < tonumber(ends) and {ends = tonumber(ends), kept = kept == '1', client = client}
  end
end

local function get(id)
  if records[id] == nil then
    local text = call('HGET', key, id)
    records[id] = text and decode(id, text)
  end
  return records[id]
end

local function put(record)
  records[record.id], changed[record.id] = record, true
end

local function delete(id)
  records[id], changed[id] = false, true
end

-- The token too, as a late copy of an acquire can make a new hold with the id of a lost one.
local function stands(record, token)
  return record and record.status == HOLDER and record.token == tonumber(token)
    and record.ends > now
end

local function occupancy()
  return state.writers + state.readers + state.permits
end

-- unpack() takes fewer than 8,000 values.
local function call_in_pieces(command, words)
  for first = 1, #words, 1000 do
    call(command, key, unpack(words, first, math.min(first + 999, #words)))
  end
end

-- A full server checks only a script's first write, and lets an HDEL through. So `urgent` saves,
-- which keep or end a hold, begin with one.
local function save(urgent)
  if not (next(changed) or state.swept or state.touched) then return end
  local expires = state.expires
  -- A token from a faster clock is kept until this one has passed it.
  local needed = math.max(state.needed, now + LINGER, state.token)
  if needed > expires or (occupancy() == 0 and expires > needed + SLACK) then
    expires = needed + SLACK
  end

  local summary = format('1 %s %d %d', state.floor, state.token, expires)
  if occupancy() > 0 then
    summary = format('%s %d %d %d %d %s', summary, state.writers, state.readers, state.permits,
                     state.due, state.newest)
  end
  local set, unset = {'state', summary}, {}
  local function write(field, text, old)
    if text and text ~= old then
      set[#set + 1] = field
      set[#set + 1] = text
    elseif not text and old ~= false then
      unset[#unset + 1] = field
    end
  end
  write('queue', queue.length > 0 and format('%d %s %s', queue.length, queue.head, queue.tail),
        stored[2])
  write('turn', turn and format('%d %d %s', turn.ends, turn.kept and 1 or 0, turn.client),
        stored[3])
  if state.swept or not stored[5] then write('tidy', format('%d', state.tidy)) end
  for id in pairs(changed) do write(id, records[id] and encode(records[id])) end

  if urgent and #unset == 0 then unset[1] = NOBODY end
  call_in_pieces('HDEL', unset)
  call_in_pieces('HSET', set)
  if expires ~= state.expires then
    call('PEXPIRE', key, format('%d', (expires - now) / 1000 + 1))
  end
end

-- From Redis 7.2, WAIT covers only a script that has written. This writes, and changes nothing.
local function touch(name)
  redis.pcall('HDEL', name, NOBODY)
  redis.pcall('HSET', name, NOBODY, '')
  redis.pcall('HDEL', name, NOBODY)
end
