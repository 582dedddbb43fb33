-- What all the windows of one rate limiter's name share: its clock, its pause and its expiry.
--#include limiter/layout

-- `text` is the field `state`. Gives nothing for a key in format 1.
local function open_name(key, text)
  local id, origin, written_at, in_use_until, paused_until, cursor, pinned = match(text or '', STATE)
  if not text then
    id, origin, written_at, in_use_until, paused_until, cursor =
      format('%d', server_now % 1000000000), server_now, 0, -1, 0, '0'
  elseif not id then
    local version = match(text, '^%d%d?%d?%f[%D]')
    if version == '1' then return end
    if not version or version == '2' then error('its state cannot be read') end
    error('LOCKFORMAT it is stored in format ' .. version
      .. ', and this release reads only formats 1 and 2: upgrade redlock-toolkit')
  end
  written_at, in_use_until = written_at + 0, in_use_until + 0
  --@limiter_clock
  local now = max(server_now - origin, written_at)
  return {key = key, id = id, now = now, written_at = written_at, in_use_until = in_use_until,
          was_in_use_until = in_use_until, paused_until = paused_until + 0, cursor = cursor,
          pinned = pinned == '1'}
end

local function is_sweep_due(name)
  return name.cursor ~= '0' or name.now - name.now % SWEEP_EVERY > name.written_at
end

-- Writes the state, and any other fields and values. A volatile-* policy evicts only keys that have
-- an expiry, so on such a server (`pins`) a key has none while it is in use.
local function save_name(name, pins, ...)
  local now, in_use_until = name.now, max(name.in_use_until, name.now)
  local paused_until = name.paused_until > now and name.paused_until or 0
  --@limiter_pins
  local pinned = (pins or name.pinned) and in_use_until > now
  call('HSET', name.key, 'state', format('2 %s %d %d %d %d %s %s', name.id, server_now - now, now,
       in_use_until, paused_until, name.cursor, pinned and '1' or '0'), ...)
  local rounded = in_use_until - in_use_until % SLACK
  if pinned then
    if not name.pinned then call('PERSIST', name.key) end
  elseif name.pinned or rounded > name.was_in_use_until then
    --@limiter_expiry
    call('PEXPIRE', name.key, format('%d', floor((rounded + SLACK + LATEST - now) / 1000)))
  end
end
