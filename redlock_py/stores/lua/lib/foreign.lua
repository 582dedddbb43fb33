-- What the two foreign formats share. $FORMAT defines held, taken, holder, take, set_depth and
-- announce.
--#include $FORMAT
local LATEST_SECONDS = 50  -- how late a copy of a request may arrive

-- Makes a key last at least ttl microseconds. It always writes, so that a WAIT covers it.
local function lengthen(key, ttl)
  redis.call('PEXPIRE', key, math.max(redis.call('PTTL', key), math.ceil(ttl / 1000), 1))
end

-- These formats have no room for a request's number, so a key beside the lock turns away late
-- copies. It holds the last number that counted, or nothing once the claim has ended.
local function last_seq(tombstone)
  local text = tombstone and redis.call('GET', tombstone)
  return not text and 0 or tonumber(text) or math.huge
end

local function supersede(tombstone, seq)
  local last = last_seq(tombstone)
  if last < math.huge then
    redis.call('SET', tombstone, math.max(seq, last), 'EX', LATEST_SECONDS)
  end
end

-- From Redis 7.2, WAIT covers only a script that has written. This writes, and changes nothing.
local function touch(key)
  local life = redis.call('PTTL', key)
  if life > 0 then
    redis.call('PEXPIRE', key, life)
  elseif life == -2 then
    redis.call('DEL', key)  -- a full server checks only the first write, and allows this one
    redis.call('SET', key, '')
    redis.call('DEL', key)
  end
end
