-- A hash that somebody has edited, so that its fields no longer agree.
--#include lib/expiry

-- Whether the state counts just those that are inside, and the queue links just those that wait.
local function is_sound(hash)
  local counted, waiters = {writers = 0, readers = 0, permits = 0}, 0
  each_stored(hash, function(id, status)
    if status == HOLDER or status == OFFER then count(counted, get(hash, id), 1) end
    if status == WAITER then waiters = waiters + 1 end
  end)
  local last, id = NOBODY, hash.queue.head
  for _ = 1, waiters do
    if get(hash, id).status ~= WAITER then return false end
    last, id = id, get(hash, id).after
  end
  local state, next_sweep = hash.state, call('HGET', hash.key, 'tidy')
  local keep = get(hash, KEEP)
  if (next_sweep and not tonumber(next_sweep)) or (keep and keep.status ~= TOMBSTONE)
      or state.token >= PINNED then
    return false
  end
  return id == NOBODY and last == hash.queue.tail and waiters == hash.queue.length
    and counted.writers == state.writers and counted.readers == state.readers
    and counted.permits == state.permits
end

-- Keeps only the last token and the tombstones. Live waiters get their places back when they ask.
-- Returns the ids of the holds that this has ended.
local function mend(key, now)
  local hash, fields = open(key, now, NOBODY, {false, false, false}), call('HGETALL', key)
  local holds = {}
  for i = 1, #fields, 2 do
    local id, text = fields[i], fields[i + 1]
    if id == 'state' then
      local _, token = match(text, IDLE_PATTERN)
      if token and token + 0 < PINNED then hash.state.token = math.max(now, token + 0) end
    elseif id == 'queue' or id == 'turn' or not match(text, '^x %d+ %S*$') then
      hash.records[id], hash.changed[id] = false, true
      if match(text, HOLD_PATTERN) and match(id, ':') then holds[#holds + 1] = id end
    end
  end
  for _, id in ipairs(holds) do turn_away(hash, id, '') end
  hash.state.floor, hash.must_write = format('%d', hash.state.token), true
  save(hash, true)
  return holds
end
