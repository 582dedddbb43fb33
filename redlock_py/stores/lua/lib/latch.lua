-- A latch is one holder, so it is listed, forced and tidied as any hold is. Its limit is the count,
-- its `seq` is how many have counted down, and its token tells it from earlier latches of the name.
--#include lib/watchers
local LATCH = 'latch:0'
local COUNTED = '#'  -- with a caller's own id: the field that says that it has counted down

local function is_open(latch)
  return latch.seq >= latch.limit
end

local function forget_ids(hash)
  local fields = call('HGETALL', hash.key)
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) == COUNTED then remove(hash, {id = fields[i]}) end
  end
end

local function begin_latch(hash, latch, ttl)
  forget_ids(hash)
  enter(hash.state, latch)
  grant(hash.state, latch, hash.now, ttl)
  put(hash, latch)
end

local function prolong(hash, latch, ttl)
  set_lease(hash.state, latch, math.max(latch.ends, hash.now + ttl))
  put(hash, latch)
end
