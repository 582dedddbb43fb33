-- Rewrites a rate limiter that is in format 1, with all that it has spent. From then on, a release
-- that knows only format 1 refuses the name.
--
-- KEYS   the name's hash
-- ARGV   the caller's per; 'pin' or ''
-- Reply  {'migrated'}
--#include limiter/window

local key = KEYS[1]
local stored = call('HMGET', key, 'state', 'spent:0')
if open_name(key, stored[1]) then return {'migrated'} end

local name, window = open_name(key), nil
local ends, number, last_grant, since, limit = match(stored[2] or '', '^h (%d+) (%d+) (%d+) (%d+) %d+ t %d+ (%d+)')
if ends and ends + 0 > server_now then
  -- Format 1 has no `per`, but its last permit comes back that long after it was granted.
  local per = max(floor((ends - last_grant) / 1000 + 0.5), 1) * 1000
  if math.abs(per - ARGV[1]) * EXACT <= per then per = ARGV[1] + 0 end
  name.now = per  -- so that the oldest grant has a time too
  window = open_window(name, format('%d', per))
  window.limit, number = limit + 0, number + 0
  while true do
    local back_at, permits = match(call('HGET', key, format('+%s.%d', since, number)) or '', '^x (%d+) (%d+)')
    if not back_at then break end
    if back_at + 0 > server_now then spend(window, permits + 0, back_at - server_now) end
    number = number + permits
  end
end
call('PEXPIRE', key, 0)
if window then save_name(name, ARGV[2] == 'pin', encode_window(window)) else save_name(name, false) end
return {'migrated'}
