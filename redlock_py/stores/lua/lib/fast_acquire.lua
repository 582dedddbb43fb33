-- The usual acquire, without the queue's code: a new claim on an empty lock, when nobody waits or
-- its client may barge. Returns the token, or nothing for the general path.
--#include codec/layout
--#include lib/admission

local function fast_acquire(key, now, fields, id, terms, ttl, seq)
  local state, queue, window, next_sweep, own, void, watch = unpack(fields)
  local kind, permits, limit = match(terms, TERMS_PATTERN)
  if own or void or watch or not fits(kind, permits, limit, 0, 0, 0) then return end
  if queue then
    local ends, used, client = match(window or '', WINDOW_PATTERN)
    local left = used == '1' and ends - now or 0
    local barges = left > 0 and left <= LONGEST_WINDOW and client == '@' .. match(id, '^[^:]*')
    if not (barges and allows_barging(kind)) then return end
  end
  local floor, token, expires, inside = match(state or '', IDLE_PATTERN)
  if not state then
    floor, expires = format('%d', now - 1), 0
  elseif inside ~= '' or now <= token + 0 then
    return
  end
  --@fast_pins
  local needed = ARGV[#ARGV] == 'pin' and PINNED - SLACK or now + math.max(ttl, LINGER)
  local expiry_moved = needed > expires + 0
  if expiry_moved then
    -- A key that lives on has to be swept now and then, or its receipts would pile up.
    if state and now >= (next_sweep or 0) + 0 then return end
    expires = format('%d', needed + SLACK)
  end
  local since, ends = format('%d', now), format('%d', now + ttl)
  local writers, readers, taken = room_for(kind, permits)
  call('HSET', key,
       'state', format(IDLE, floor, since, expires) .. format(INSIDE, writers, readers, taken, ends, id),
       id, format(HOLD, ends, seq, since, since, '1') .. terms)
  if expiry_moved then expire_at(key, needed + SLACK, now) end
  return now
end
