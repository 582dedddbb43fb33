-- Wait for a latch to open. A waiter begins the latch if need be, and keeps it from expiring.
--
-- KEYS   the latch's hash
-- ARGV   as in lib/watchers, where the ticket is the latch's token; then the latch's ttl, how many
--        the waiter has seen count down, and what the last reply said to resume with, or ''
-- Reply  as in lib/watchers. 'watching' ends with how many have counted down.
--        {'differs', the count that the latch has}
--        {'forgotten'} if it has gone since the waiter's first request, or has lost count-downs
--#include lib/latch

local id, ticket, channel, ttl = ARGV[1], ARGV[3] + 0, ARGV[4], math.max(ARGV[5] + 0, ALIVE)
local hash = open_current(KEYS[1], server_time(), LATCH)
local asked = new_claim(LATCH, ARGV[2])
local latch = get(hash, LATCH) or asked

--@counts_lost
if ticket > 0 and latch.token == ticket and latch.seq < ARGV[6] + 0 then
  -- The server has gone back in time. A new token tells the other waiters too.
  grant(hash.state, latch, hash.now, ttl)
  put(hash, latch)
end
--@latch_gone
if ticket > 0 and latch.token ~= ticket then
  unwatch(hash, id)
  return {'forgotten'}
end
if latch.limit ~= asked.limit then return {'differs', latch.limit} end
if is_open(latch) then
  unwatch(hash, id)
  return {'passed', latch.token, latch.token, 0, ''}
end
if channel ~= '' then
  local rest = not latch.status and begin_latch(hash, latch, ttl, ARGV[7])
  if rest then return again(hash, rest) end
  prolong(hash, latch, ttl)
end
watch(hash, id, ARGV[2], channel, {LATCH, ''})
return {'watching', latch.token, ALIVE, LATCH, latch.seq}
