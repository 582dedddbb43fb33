-- The server's time. Every time and duration in these scripts is in microseconds.
-- Such numbers are exact in a double, but tostring and .. round them: format them with %d.
local call, format, match, tonumber = redis.call, string.format, string.match, tonumber
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
