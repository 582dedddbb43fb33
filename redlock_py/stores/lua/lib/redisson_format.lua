-- Redisson's RLock format: a hash from the holder's id to its depth.
local function held(key, id)
  return redis.pcall('HEXISTS', key, id) == 1
end

local function taken(key)
  return redis.call('HLEN', key) > 0  -- fails on a key of another type
end

local function holder(key)
  return redis.call('HGETALL', key)[1]
end

local function set_depth(key, id, depth)
  redis.call('HSET', key, id, depth)
end

local function take(key, id, milliseconds)
  set_depth(key, id, 1)
  redis.call('PEXPIRE', key, milliseconds)
end

-- On Cluster, Java listens in one of two ways, depending on its settings.
local function announce(channel, sharded)
  redis.pcall('PUBLISH', channel, '0')
  if sharded then redis.pcall('SPUBLISH', channel, '0') end
end
