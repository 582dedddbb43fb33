-- How the busiest fields of a name's hash are written. docs/format.md describes them all.
-- Redis builds every function of a script again on each call, which is most of what a short one
-- costs. So the fast paths include only this part of the codec, and codec/records is the rest.
--
-- Every time and duration is in microseconds. Such numbers are exact in a double, but tostring
-- and .. round them, so they are formatted with %d.
local call, format, match = redis.call, string.format, string.match
local unpack = table.unpack or unpack  -- some servers have Lua 5.4
local VOID = '~'  -- with a claim's id: the field that says which of its requests are void
local LINGER = 55000000  -- the last token is kept at least this long
local SLACK = 5000000    -- and at most this much longer, so that most scripts need no PEXPIRE
-- A volatile-* policy evicts only keys that have an expiry. A script that can put a name to use
-- has one more argument than its header lists: 'pin' on such a server, and else ''. A pinned key has
-- no expiry while it is in use.
local PINNED = 9000000000000000  -- the state's `expires` meanwhile
local KEEP = 'keep'  -- the field that keeps an idle key pinned until its last tombstone has ended
local LONGEST_WINDOW = 5000  -- for barging. One that ends later is from before the clock went back.
local WATCH = 'watch'  -- the field that says that somebody is watching: see lib/watchers

-- The state is its IDLE part (floor, token, expires), and while anyone is inside, its INSIDE part
-- too (writers, readers, permits, due, newest).
local IDLE, IDLE_PATTERN = '1 %s %s %s', '^1 (%d+) (%d+) (%d+)(.*)'
local INSIDE, INSIDE_PATTERN = ' %d %d %d %s %s', '^ (%d+) (%d+) (%d+) (%d+) (%S+)'
local WINDOW, WINDOW_PATTERN = '%d %d %s', '(%d+) (%d) (%S+)'  -- ends, used, client
local HOLD, HOLD_PATTERN = 'h %s %s %s %s %s ', '^h'  -- ends, seq, token, since, depth; then terms
local TERMS_PATTERN = '(.) (%d+) (%d+)'  -- kind, permits, limit
local TOMBSTONE_AT = 'x %s '  -- ends; then a note

local function server_time()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

-- The one read that most scripts need: {state, queue, window, next sweep, own record, void mark,
-- watch flag}.
local function read_fields(key, id)
  return call('HMGET', key, 'state', 'queue', 'turn', 'tidy', id, VOID .. id, WATCH)
end

local function expire_at(key, expires, now)
  if expires == PINNED then return call('PERSIST', key) end
  --@expiry
  call('PEXPIRE', key, format('%d', math.max(math.floor((expires - now) / 1000), 0) + 1))
end
