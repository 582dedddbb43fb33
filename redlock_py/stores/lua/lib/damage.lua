-- A hash that somebody has edited, so that its fields no longer agree.
--#include lib/expiry

-- Whether the state counts just those that are inside, and the queue links just those that wait.
-- A hash that is too large to be read at once is taken to be sound.
local function is_sound(hash)
  local counted, waiters, seen = {writers = 0, readers = 0, permits = 0}, 0, {}
  local unread = scan(hash, '0', function(id, text)
    local status = not seen[id] and peek_record(text)
    if status == HOLDER or status == OFFER then count(counted, get(hash, id, text), 1) end
    if status == WAITER and get(hash, id, text) then waiters = waiters + 1 end
    seen[id] = true
  end)
  if unread then return true end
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
  allowance = ALLOWANCE  -- afresh, or the check would have left none
  local hash, holds = open(key, now, NOBODY, {false, false, false}), {}
  local _, token = match(call('HGET', key, 'state') or '', IDLE_PATTERN)
  if token and token + 0 < PINNED then hash.state.token = math.max(now, token + 0) end
  local unread = scan(hash, '0', function(id, text)
    if id == 'queue' or id == 'turn' or (id ~= 'state' and not match(text, '^x %d+ %S*$')) then
      hash.records[id], hash.changed[id] = false, true
      if match(text, HOLD_PATTERN) and match(id, ':') then holds[#holds + 1] = id end
    end
  end)
  if unread then call('PEXPIRE', key, 0) end  -- no claim may be left that the state does not count
  for _, id in ipairs(holds) do turn_away(hash, id, '') end
  hash.state.floor, hash.must_write = format('%d', hash.state.token), true
  save(hash, true)
  return holds
end
