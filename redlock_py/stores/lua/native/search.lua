-- Shares out the search for dead clients' keys, so that any number of clients costs the same.
--
-- KEYS   the search's own hash
-- ARGV   the cursor at which the caller's steps have ended, or nothing to ask for steps
-- Reply  {'steps', how many SCANs the caller may make, the cursor to begin at or ''}
--#include codec/layout
local STEP_EVERY = 250000  -- each looks at about 1,000 keys, which takes a millisecond
local MOST_STEPS = 20

local key, now = KEYS[1], server_time()
local last_step, cursor = unpack(call('HMGET', key, 'at', 'cursor'))
local idle_for = now - math.min(tonumber(last_step) or 0, now)
local steps = ARGV[1] and 0 or math.min(math.floor(idle_for / STEP_EVERY), MOST_STEPS)
if steps > 0 or ARGV[1] then
  call('HDEL', key, 'cursor')  -- a full server checks only the first write, and allows this one
  call('HSET', key, 'at', format('%d', steps > 0 and now or now - idle_for),
       'cursor', ARGV[1] or cursor or '')
  expire_at(key, now + LINGER, now)
end
return {'steps', steps, cursor or ''}
