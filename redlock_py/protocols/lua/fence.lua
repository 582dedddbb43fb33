-- Run a user's commands, only if every hold still stands. Never sent twice.
--
-- KEYS   the key of each hold. The commands' keys are undeclared, so this is not for Cluster.
-- ARGV   "id token" for each hold; then for each command its number of words, and the words
-- Reply  the number of the first hold that does not stand, or else the commands' replies
--#include $FORMAT

for i, name in ipairs(KEYS) do
  if not held(name, string.match(ARGV[i], '(%S+) (%d+)')) then return i end
end

-- Lua rounds integers beyond 2^53, so a counter that large is read back as text.
local COUNTERS = {INCR = 'GET', INCRBY = 'GET', DECR = 'GET', DECRBY = 'GET', HINCRBY = 'HGET'}

local replies, at = {}, #KEYS + 1
while at <= #ARGV do
  local first, last = at + 1, at + tonumber(ARGV[at])
  local reply = redis.pcall(unpack(ARGV, first, last))
  local getter = type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 and COUNTERS[ARGV[first]]
  if getter then
    reply = redis.call(getter, unpack(ARGV, first + 1, getter == 'GET' and first + 1 or first + 2))
  end
  replies[#replies + 1] = reply or false
  at = last + 1
end
return replies
