-- The usual batch: one caller spends in one window that has room, and nobody waits. This does what
-- limiter/state and limiter/window would, in half the time, as it builds no functions and no tables.
-- It sets `fast_reply`, or at any surprise changes nothing.
--#include limiter/layout

local receipt = '@' .. ARGV[1]
local first_read = call('HMGET', KEYS[1], 'state', 'places', ARGV[9], receipt)
local fast_reply
repeat
  --@fast_take
  if ARGV[14] or ARGV[5] ~= 'take' or ARGV[12] ~= '0' or first_read[2] then break end
  if first_read[4] and match(first_read[4], '^%d+') + 0 >= ARGV[2] + 0 then break end
  local id, origin, written_at, in_use_until, paused_until, cursor, pinned
  if first_read[1] then
    id, origin, written_at, in_use_until, paused_until, cursor, pinned = match(first_read[1], STATE)
    if cursor ~= '0' then break end
  else
    id, origin, written_at, in_use_until = format('%d', server_now % 1000000000), format('%d', server_now), 0, -1
  end
  local field, now, per, wanted = ARGV[9], server_now - origin, ARGV[9] + 0, ARGV[11] + 0
  written_at, in_use_until = written_at + 0, in_use_until + 0
  if now < written_at or now - now % SWEEP_EVERY > written_at then break end
  if paused_until and paused_until ~= '0' then break end

  local time = format('%d', now)
  local spent, entries, oldest, opened, permits, log = 0, '1', time, time, 0, nil
  if first_read[3] then
    local at
    spent, entries, oldest, opened, at, permits = match(first_read[3], SUMMARY)
    if now <= at + 0 or permits == '0' then break end
    local merges = entries + 0 >= EXACT and (now - opened) * EXACT <= per
    if not merges or oldest + per <= now then
      log = entries ~= '1' and call('HGET', KEYS[1], field .. ':log') or ''
      local first = 1
      entries = entries + 0
      while first <= #log and oldest + per <= now do
        local _, back, after = match(log, ENTRY, first)
        spent, entries, first, oldest = spent - back, entries - 1, after, match(log, '%d+', after) or at
      end
      if first > 1 then log = string.sub(log, first) end
      if at + per <= now then
        spent, entries, oldest, opened, permits = 0, 1, time, time, 0
      elseif not merges or entries < EXACT then
        log, entries, opened, permits = log .. ',' .. at .. ' ' .. permits, entries + 1, time, 0
      end
      entries = format('%d', entries)
    end
  end
  spent = spent + wanted
  --@lone_take_fits
  if spent > ARGV[10] + 0 then break end

  local ends, pins = max(now + per, in_use_until), pinned == '1' or ARGV[4] == 'pin'
  local state = format('2 %s %s %s %d 0 0 %s', id, origin, time, ends, pins and '1' or '0')
  local summary = format('%s %d %s %s %s %s %d', ARGV[10], spent, entries, oldest, opened, time, permits + wanted)
  fast_reply = format('%s %d %s %s 1 0 %d 0', ARGV[2], server_now, id, time, ARGV[10] - spent)
  if log then
    call('HSET', KEYS[1], 'state', state, field, summary, receipt, fast_reply, field .. ':log', log)
  else
    call('HSET', KEYS[1], 'state', state, field, summary, receipt, fast_reply)
  end
  if pins then
    if pinned == '0' then call('PERSIST', KEYS[1]) end
  elseif ends - ends % SLACK > in_use_until then
    call('PEXPIRE', KEYS[1], format('%d', floor((ends - ends % SLACK + SLACK + LATEST - now) / 1000)))
  end
until true
