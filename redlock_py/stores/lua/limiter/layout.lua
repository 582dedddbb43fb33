-- How a rate limiter's hash is written. docs/format.md describes it.
--
-- Times are microseconds on the name's own clock, which starts at 0 with the key and runs with the
-- server's, but never goes back. They are formatted with %d, as tostring and .. would round them.
local call, format, match, floor, max = redis.call, string.format, string.match, math.floor, math.max
local STATE = '^2 (%d+) (%-?%d+) (%d+) (%d+) (%d+) (%d+) ([01])$'
local SUMMARY = '^%d+ (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)$'  -- limit; spent, entries, oldest, opened, at, permits
local ENTRY = ',(%d+) (%d+)()'
local EXACT = 100        -- so many entries are never merged
local LATEST = 50000000  -- how late a copy of a request may arrive, and so how long a key lingers
local SLACK = 5000000    -- it may linger this much longer, so that most scripts need no PEXPIRE
local SWEEP_EVERY = 60000000

local server_now = call('TIME')
server_now = server_now[1] * 1000000 + server_now[2]
