-- A latch is one holder, so it is listed, forced and tidied as any hold is. Its limit is the count,
-- its `seq` is how many have counted down, and its token tells it from earlier latches of the name.
--#include lib/watchers
local LATCH = 'latch:0'
local COUNTED = '#'  -- with a caller's own id: the field that says that it has counted down

local function is_open(latch)
  --@latch_is_open
  return latch.seq >= latch.limit
end

-- Deletes the ids that have counted down, but not one whose note is `spared`. Returns what to resume
-- with, if any remain. That has the token, as a latch that has come and gone meanwhile leaves more.
local function forget_ids(hash, resume, spared)
  local token, cursor = match(resume, '(%d+) (.+)')
  local rest = scan(hash, tonumber(token) == hash.state.token and cursor or '0', function(id, text)
    if string.sub(id, 1, 1) == COUNTED and decode_record(id, text).note ~= spared then
      remove(hash, {id = id})
    end
  end)
  return rest and format('%d %s', hash.state.token, rest)
end

-- Returns what to resume with, if the last latch's ids have to go first.
local function begin_latch(hash, latch, ttl, resume)
  local rest = forget_ids(hash, resume)
  if rest then return rest end
  enter(hash.state, latch)
  grant(hash.state, latch, hash.now, ttl)
  put(hash, latch)
end

local function again(hash, rest)
  save(hash, true)
  return {'again', rest}
end

local function prolong(hash, latch, ttl)
  set_lease(hash.state, latch, math.max(latch.ends, hash.now + ttl))
  put(hash, latch)
end
