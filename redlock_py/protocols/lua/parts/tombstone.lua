-- The foreign formats have no room for a request's number, so a key beside the lock turns away
-- late copies. It holds the last number that counted, or nothing once the claim has ended.
local function last_seq(id, tombstone)
  local text = tombstone and redis.call('GET', tombstone)
  return not text and 0 or tonumber(text) or math.huge
end

local function supersede(tombstone, seq)
  local last = last_seq(nil, tombstone)
  if last < math.huge then redis.call('SET', tombstone, math.max(seq, last), 'EX', 50) end
end
