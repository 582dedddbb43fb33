-- The one read that most scripts need: a name's summary fields, and the caller's own record.
local call, format, match, tonumber = redis.call, string.format, string.match, tonumber
local LINGER = 55000000    -- the last token is kept at least this long
local SLACK = 5000000      -- and at most this much longer, so that most scripts need no PEXPIRE
local LATEST = 50000000    -- how late a copy of a request may arrive
local CHECK_IN = 1000000   -- how often a waiting client shows that it is alive
local ALIVE = 3000000      -- how long that is believed
local RETURN_WITHIN = 900  -- how soon a client must come back to keep its turn (see parts/turn)

local function read(name, id)
  return call('HMGET', name, 'state', 'queue', 'turn', id, 'tidy', '~' .. id)
end

-- The server's time. Every time and duration in these scripts is in microseconds.
-- Such numbers are exact in a double, but tostring and .. round them: format them with %d.
local function server_time()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end
