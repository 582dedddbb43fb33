-- The SET NX format: a string that holds the holder's id.
local function held(key, id)
  return redis.pcall('GET', key) == id
end

local function taken(key)
  return redis.call('GET', key) ~= false  -- fails on a key of another type
end

local function holder(key)
  return redis.call('GET', key)
end

local function take(key, id, milliseconds)
  redis.call('SET', key, id, 'NX', 'PX', milliseconds)
end

local function set_depth()
end

-- python-redis-lock's waiters block on a list. One element wakes one of them.
local function announce(list)
  if list == '' then return end
  redis.pcall('DEL', list)
  redis.pcall('LPUSH', list, 1)
  redis.pcall('PEXPIRE', list, 1000)
end
