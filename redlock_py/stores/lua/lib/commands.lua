-- Runs the commands of a fenced write. From words[at] to the last but one, each command has its
-- number of words and then the words. Returns their replies. A command that fails stops no other.
local function run_commands(words, at)
  local spread = table.unpack or unpack  -- some servers have Lua 5.4
  -- Lua rounds integers beyond 2^53, so a counter that large is read back as text.
  local getters = {INCR = 'GET', INCRBY = 'GET', DECR = 'GET', DECRBY = 'GET', HINCRBY = 'HGET'}
  local replies = {}
  while at < #words do
    local first, last = at + 1, at + tonumber(words[at])
    local reply = redis.pcall(spread(words, first, last))
    local getter = type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 and getters[words[first]]
    if getter then
      local exact = redis.pcall(getter, spread(words, first + 1, first + (getter == 'GET' and 1 or 2)))
      if type(exact) == 'string' then reply = exact end  -- the ACL may deny it
    end
    replies[#replies + 1] = reply or false
    at = last + 1
  end
  return replies
end
