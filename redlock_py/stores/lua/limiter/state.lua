-- What all the windows of one rate limiter's name share. docs/format.md describes its hash.
--
-- Times are microseconds on the name's own clock, which starts at 0 with the key and runs with the
-- server's, but never goes back. They are formatted with %d, as tostring and .. would round them.
local call, format, match, floor, max = redis.call, string.format, string.match, math.floor, math.max
local LATEST = 50000000  -- how late a copy of a request may arrive, and so how long a key lingers
local SLACK = 5000000    -- it may linger this much longer, so that most scripts need no PEXPIRE

local server_now = call('TIME')
server_now = server_now[1] * 1000000 + server_now[2]

-- `text` is the field `state`. Gives nothing for a key in format 1.
local function open_name(key, text)
  local name = {key = key, id = server_now % 1000000000, origin = server_now, now = 0, in_use_until = 0,
                paused_until = 0, cursor = '0', pinned = false, written_at = 0, was_in_use_until = false}
  if not text then return name end
  local id, origin, written_at, in_use_until, paused_until, cursor, pinned =
    match(text, '^2 (%d+) (%-?%d+) (%d+) (%d+) (%d+) (%d+) ([01])$')
  if not id then
    local version = match(text, '^%d%d?%d?%f[%D]')
    if version == '1' then return end
    if not version or version == '2' then error('its state cannot be read') end
    error('LOCKFORMAT it is stored in format ' .. version
      .. ', and this release reads only formats 1 and 2: upgrade redlock-toolkit')
  end
  name.id, name.written_at, name.paused_until = id + 0, written_at + 0, paused_until + 0
  name.now, name.cursor, name.pinned = max(server_now - origin, name.written_at), cursor, pinned == '1'
  name.origin, name.in_use_until = server_now - name.now, in_use_until + 0
  name.was_in_use_until = name.in_use_until
  return name
end

-- Writes the state, and the other `fields` and values. A volatile-* policy evicts only keys that
-- have an expiry, so on such a server (`pins`) a key has none while it is in use.
local function save_name(name, fields, pins)
  local pinned = (pins or name.pinned) and name.in_use_until > name.now
  call('HSET', name.key, 'state',
       format('2 %d %d %d %d %d %s %s', name.id, name.origin, name.now, name.in_use_until,
              name.paused_until, name.cursor, pinned and '1' or '0'),
       (table.unpack or unpack)(fields))  -- some servers have Lua 5.4
  local expires = name.in_use_until - name.in_use_until % SLACK + SLACK + LATEST
  if pinned then
    if not name.pinned then call('PERSIST', name.key) end
  elseif name.pinned or not name.was_in_use_until or expires - LATEST - SLACK > name.was_in_use_until then
    call('PEXPIRE', name.key, format('%d', max(floor((expires - name.now) / 1000), 0) + 1))
  end
end
