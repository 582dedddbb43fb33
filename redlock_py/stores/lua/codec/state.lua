-- A name's hash, to and from text. docs/format.md describes the fields. The codec is in three
-- parts because Redis builds every function of a script again on each call: this part is all
-- that the usual release needs, and codec/holds all that the usual acquire adds.
--
-- Every time and duration is in microseconds. Such numbers are exact in a double, but tostring
-- and .. round them, so they are formatted with %d.
local call, format, match, tonumber = redis.call, string.format, string.match, tonumber
local HOLDER, OFFER, WAITER, TOMBSTONE, CLIENT = 'h', 'o', 'w', 'x', 'c'
local NOBODY = '-'
local VOID = '~'  -- with a claim's id: the field that says which of its requests are void
local LINGER = 55000000  -- the last token is kept at least this long
local SLACK = 5000000    -- and at most this much longer, so that most scripts need no PEXPIRE

local function server_time()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

-- The one read that most scripts need: the summary fields and the caller's own, as text.
local function read_fields(key, id)
  local text = call('HMGET', key, 'state', 'queue', 'turn', 'tidy', id, VOID .. id)
  return {state = text[1], queue = text[2], window = text[3], next_sweep = tonumber(text[4]),
          own = text[5], void = text[6]}
end

local function is_hold(text)
  return match(text, '^.') == HOLDER
end

local function occupancy(state)
  return state.writers + state.readers + state.permits
end

local function decode_state(text)
  local floor, token, expires, writers, readers, permits, due, newest =
    match(text, '^1 (%d+) (%d+) (%d+) ?(%d*) ?(%d*) ?(%d*) ?(%d*) ?(%S*)')
  if not floor then
    error('LOCKFORMAT it is stored in format ' .. string.sub(match(text, '%w*'), 1, 9)
      .. ', and this release reads only format 1: upgrade redlock-toolkit')
  end
  if newest == '' then writers, readers, permits, due = 0, 0, 0, 0 end
  return {floor = floor, token = token + 0, expires = expires + 0, writers = writers + 0,
          readers = readers + 0, permits = permits + 0, due = due + 0, newest = newest}
end

local function encode_state(s)
  if occupancy(s) == 0 then return format('1 %s %d %d', s.floor, s.token, s.expires) end
  return format('1 %s %d %d %d %d %d %d %s', s.floor, s.token, s.expires, s.writers, s.readers,
                s.permits, s.due, s.newest)
end

-- The barging window (see lib/barging), or false if none is open.
local function decode_window(text, now)
  if not text then return false end
  local ends, used, client = match(text, '(%d+) (%d) (%S+)')
  return now < ends + 0 and {ends = ends + 0, used = used == '1', client = client}
end

local function encode_note(status, ends, note)
  return format('%s %d ', status, ends) .. note
end
