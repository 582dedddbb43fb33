-- What a fenced write needs of a foreign format.
--#include parts/tombstone

local function record_floor(id, floor, tombstone)
  supersede(tombstone, floor)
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
