-- Run a user's commands, only if every hold still stands. Never sent twice.
--
-- KEYS   the key of each hold; then, in a foreign format, its tombstone. The commands' keys are
--        undeclared, so this is not for Cluster.
-- ARGV   the number of holds; "id token ttl seq depth floor" for each hold, where requests up
--        to floor are void from now on; then for each command its number of words, and the words
-- Reply  the number of the first hold that does not stand
--        0 if a later request of one of the holds has voided this one
--        else the commands' replies
--#include $FORMAT

local holds = tonumber(ARGV[1])
local function entry(i)
  local id, token, seq, floor = string.match(ARGV[1 + i], '(%S+) (%d+) %d+ (%d+) %d+ (%d+)')
  return id, token, tonumber(seq), tonumber(floor)
end

for i = 1, holds do
  local id, token, seq = entry(i)
  if not held(KEYS[i], id, token) then
    touch(KEYS[i])
    return i
  end
  if seq <= last_seq(id, KEYS[holds + i]) then return 0 end
end

-- A full server checks only a script's first write. As that is one of these, it either refuses
-- the script before any command has run, or lets them all through.
for i = 1, holds do
  local id, token, _, floor = entry(i)
  held(KEYS[i], id, token)
  record_floor(id, floor, KEYS[holds + i])
end

-- Lua rounds integers beyond 2^53, so a counter that large is read back as text.
local COUNTERS = {INCR = 'GET', INCRBY = 'GET', DECR = 'GET', DECRBY = 'GET', HINCRBY = 'HGET'}

local replies, at = {}, holds + 2
while at <= #ARGV do
  local first, last = at + 1, at + tonumber(ARGV[at])
  local reply = redis.pcall(unpack(ARGV, first, last))
  local getter = type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 and COUNTERS[ARGV[first]]
  if getter then
    local exact = redis.pcall(getter, unpack(ARGV, first + 1, first + (getter == 'GET' and 1 or 2)))
    if type(exact) == 'string' then reply = exact end  -- the ACL may deny it
  end
  replies[#replies + 1] = reply or false
  at = last + 1
end
return replies
