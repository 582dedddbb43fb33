-- Makes a key last at least ttl microseconds. It always writes, so that a WAIT covers it.
local function lengthen(key, ttl)
  redis.call('PEXPIRE', key, math.max(redis.call('PTTL', key), math.ceil(ttl / 1000), 1))
end
