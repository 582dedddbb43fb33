-- One name's hash, in memory. Records change there, and save() writes them together, so a script
-- that fails halfway has changed nothing.
--#include lib/grants
local LATEST = 50000000  -- how late a copy of a request may arrive
local AWAITED = '*'  -- with a hold's id: a watcher waits for it to end. Alone: for any to begin.
local ALIVE = 3000000  -- how long a heartbeat is believed, and so the longest that an offer lasts

-- A script keeps the server from all its other clients, so each has an allowance of fields to read
-- and write. What does not fit is `unfinished`, and is left to the next script.
local ALLOWANCE = 1500
local PAGE = 100
local allowance = ALLOWANCE

local function put(hash, record)
  hash.records[record.id], hash.changed[record.id], allowance = record, true, allowance - 1
end

-- If the clock has gone back, a stored time lies further ahead than any script would have put it.
-- This brings it as far forward as is sure to leave the record's client all that it was promised.
local function correct_times(hash, record)
  local now, ends, status = hash.now, record.ends, record.status
  if status == HOLDER and record.since > now then ends, record.since = ends - (record.since - now), now end
  if status == CLIENT or status == OFFER or is_provisional(record) then
    --@heartbeat_bound
    ends = math.min(ends, now + ALIVE)
  end
  if ends ~= record.ends then
    record.ends, hash.next_sweep = ends, math.min(hash.next_sweep, now)  -- to find the others
    if status ~= CLIENT then hash.state.due = math.min(hash.state.due, ends) end
    put(hash, record)
  end
end

-- The record in a field, or false. The caller may pass the field's `text`, if it has read that.
local function get(hash, id, text)
  if hash.records[id] == nil then
    if text == nil then text = call('HGET', hash.key, id) end
    hash.records[id], allowance = text and decode_record(id, text), allowance - 1
    if text then correct_times(hash, hash.records[id]) end
  end
  return hash.records[id]
end

-- `fields` are from read_fields(key, id).
local function open(key, now, id, fields)
  local state, queue, window, next_sweep, own, void, watch = unpack(fields)
  state = decode_state(state, now)
  local sweep_at = tonumber(next_sweep) or now + LINGER
  local hash = {
    key = key, now = now,
    stored = {token = state.token, queue = queue, window = window, next_sweep = next_sweep},
    state = state,
    queue = decode_queue(queue),
    window = decode_window(window, now),
    next_sweep = sweep_at <= now + LINGER and sweep_at or now,  -- else the clock has gone back
    sweep_cursor = sweep_at < 0 and string.sub(next_sweep, 2),  -- while a sweep is under way
    records = {},
    --@pins
    pins = ARGV[#ARGV] == 'pin',
    last_use = now,
    changed = {},
    must_write = false,  -- even if no record has changed
    unfinished = false,  -- a lease may have ended, or an offer be due, that has not been seen to
    provisional = nil,  -- whether provisional holds may be given, once that is known
    ended = {},  -- the ids of the holds that this script has ended
  }
  allowance = allowance - 2
  get(hash, id, own)
  get(hash, VOID .. id, void)
  get(hash, WATCH, watch)
  return hash
end

-- Calls visit(id, text) for the fields from `cursor` on, as they are stored, until it returns true
-- or the allowance is used up. A field may come twice. Returns the cursor of the rest, or false.
local function scan(hash, cursor, visit)
  repeat
    local fields
    cursor, fields = unpack(call('HSCAN', hash.key, cursor, 'COUNT', PAGE))
    allowance = allowance - 1 - #fields / 2
    for i = 1, #fields, 2 do
      if visit(fields[i], fields[i + 1]) then return false end
    end
  until cursor == '0' or allowance <= 0
  return cursor ~= '0' and cursor
end

local function put_tombstone(hash, id, note, ends)
  put(hash, {id = id, status = TOMBSTONE, ends = ends or hash.now + LATEST, note = note})
end

local function is_pinned(hash)
  return hash.pins or hash.state.expires == PINNED
end

-- A tombstone that has to outlast its claim, and so must not be evicted with an idle key.
local function turn_away(hash, id, note, ends)
  put_tombstone(hash, id, note, ends)
  --@tombstone_pins
  local keep = is_pinned(hash) and (get(hash, KEEP) or {ends = 0})
  if keep and keep.ends < get(hash, id).ends then put_tombstone(hash, KEEP, '', ends) end
end

-- Requests of a claim with a number up to this are late copies.
local function last_void(hash, id)
  local mark = get(hash, VOID .. id)
  return mark and tonumber(mark.note) or 0
end

local function void_up_to(hash, id, seq)
  put_tombstone(hash, VOID .. id, format('%d', math.max(seq, last_void(hash, id))))
end

-- Deletes a record. A waiter must have been taken out of the queue first.
local function remove(hash, record)
  if record.status == HOLDER or record.status == OFFER then count(hash.state, record, -1) end
  --@hold_ended
  if record.status == HOLDER then hash.ended[record.id] = true end
  hash.records[record.id], hash.changed[record.id], allowance = false, true, allowance - 1
end

-- A hold's hash and record, if its lease still runs. The token matters because a server that has
-- lost its data can make a new hold out of a late copy of the old one's acquire.
local function open_hold(key, now, id, token)
  -- A key that somebody has overwritten is a loss, not an error that fails other holds too.
  local readable, hash = pcall(function() return open(key, now, id, read_fields(key, id)) end)
  local hold = readable and get(hash, id)
  if hold and hold.status == HOLDER and hold.token == token and hold.ends > now then
    return hash, hold
  end
end

-- unpack() takes fewer than 8,000 values.
local function call_in_pieces(command, key, words)
  for first = 1, #words, 1000 do
    call(command, key, unpack(words, first, math.min(first + 999, #words)))
  end
end

-- When the key should expire: a little after `last_lease` ends, or never while it must be kept.
local function next_expiry(hash, last_lease)
  local state = hash.state
  if is_pinned(hash) then
    if occupancy(state) > 0 or hash.queue.length > 0 then return PINNED end
    -- Tokens come from the clock, so one from a faster clock must not be evicted.
    if state.token > hash.now then return PINNED end
    if get(hash, KEEP) and get(hash, KEEP).ends > hash.now then return PINNED end
  end
  -- A token from a faster clock is kept until this one has passed it.
  local needed = math.max(last_lease, hash.last_use + LINGER, state.token)
  local too_late = occupancy(state) == 0 and state.expires > needed + SLACK
  return (needed > state.expires or too_late) and needed + SLACK or state.expires
end

-- One message wakes all watchers, who then ask what has changed: see lib/watchers.
local function tell_watchers(hash, watch)
  if watch.ends <= hash.now then return remove(hash, watch) end
  --@new_holder
  local news = hash.state.token ~= hash.stored.token and get(hash, AWAITED)
  for id in pairs(hash.ended) do news = news or get(hash, AWAITED .. id) end
  if news then
    redis.pcall(watch.note == 's' and 'SPUBLISH' or 'PUBLISH', hash.key .. ':watch', '')
  end
end

-- A full server checks only a script's first write, and lets an HDEL through. So a save that
-- must work `even_if_full`, to keep or end a hold, begins with one.
local function save(hash, even_if_full)
  if not (next(hash.changed) or hash.must_write) then return end
  if hash.records[WATCH] then tell_watchers(hash, hash.records[WATCH]) end
  local set, unset, last_lease = {'state', ''}, {}, 0
  local function write(field, text, old)
    if text and text ~= old then
      set[#set + 1] = field
      set[#set + 1] = text
    elseif not text and old ~= false then
      unset[#unset + 1] = field
    end
  end
  write('queue', encode_queue(hash.queue), hash.stored.queue)
  write('turn', encode_window(hash.window), hash.stored.window)
  -- To an older release, minus the cursor is a time long past, so it does the whole sweep.
  local next_sweep = hash.sweep_cursor and '-' .. hash.sweep_cursor or format('%d', hash.next_sweep)
  write('tidy', next_sweep, hash.stored.next_sweep)
  for id in pairs(hash.changed) do
    local record = hash.records[id]
    write(id, record and encode_record(record))
    if record and record.ends > last_lease then last_lease = record.ends end
  end
  local old_expiry = hash.state.expires
  hash.state.expires = next_expiry(hash, last_lease)
  set[2] = encode_state(hash.state)

  if even_if_full and #unset == 0 then unset[1] = NOBODY end
  call_in_pieces('HDEL', hash.key, unset)
  call_in_pieces('HSET', hash.key, set)
  if hash.state.expires ~= old_expiry then expire_at(hash.key, hash.state.expires, hash.now) end
end

-- From Redis 7.2, WAIT covers only a script that has written. This writes, and changes nothing.
local function touch(key)
  redis.pcall('HDEL', key, NOBODY)
  redis.pcall('HSET', key, NOBODY, '')
  redis.pcall('HDEL', key, NOBODY)
end
