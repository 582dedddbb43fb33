-- The fields of a name's hash, to and from tables.
--#include codec/layout
local tonumber = tonumber
local HOLDER, OFFER, WAITER, TOMBSTONE, CLIENT = 'h', 'o', 'w', 'x', 'c'
local NOBODY = '-'
-- After a claim's id: the lease that its release has left behind, for a run of once() or a transfer.
local RAN, DETACHED = '.ran', '.detached'
local PROVISIONAL = '0'  -- the depth of a hold that its client has yet to take up

-- The field of a claim's client, which holds its last heartbeat.
local function client_of(id)
  return '@' .. match(id, '^[^:]*')
end

local function occupancy(state)
  return state.writers + state.readers + state.permits
end

-- With no text, the state of a name that has no hash. Every token so far is below its floor.
local function decode_state(text, now)
  local floor, token, expires, inside =
    match(text or format(IDLE, format('%d', now - 1), format('%d', now - 1), 0), IDLE_PATTERN)
  if not floor then
    local version = match(text, '^%d%d?%d?%f[%D]')
    if not version or version == '1' then error('its state cannot be read') end
    error('LOCKFORMAT it is stored in format ' .. version
      .. ', and this release reads only format 1: upgrade redlock-toolkit')
  end
  local writers, readers, permits, due, newest = match(inside, INSIDE_PATTERN)
  if not newest then writers, readers, permits, due, newest = 0, 0, 0, 0, NOBODY end
  return {floor = floor, token = token + 0, expires = expires + 0, writers = writers + 0,
          readers = readers + 0, permits = permits + 0, due = due + 0, newest = newest}
end

local function encode_state(s)
  local idle = format(IDLE, s.floor, format('%d', s.token), format('%d', s.expires))
  if occupancy(s) == 0 then return idle end
  return idle .. format(INSIDE, s.writers, s.readers, s.permits, format('%d', s.due), s.newest)
end

-- A claim that is not stored yet. Its terms are "kind permits limit pid host owner".
local function new_claim(id, terms)
  local kind, permits, limit = match(terms, TERMS_PATTERN)
  return {id = id, terms = terms, kind = kind, permits = permits + 0, limit = limit + 0,
          status = false, ends = 0, seq = 0, token = 0, since = 0, depth = '1', ticket = 0}
end

local function is_provisional(record)
  return record.status == HOLDER and record.depth == PROVISIONAL
end

-- A waiter has no lease, so its `ends` is free to say whether it can take a provisional hold.
local function takes_grant(waiter)
  return waiter.ends == 1
end

local function set_takes_grant(waiter, takes)
  waiter.ends = takes and 1 or 0
end

local function decode_queue(text)
  local length, head, tail = match(text or '0 - -', '(%d+) (%S+) (%S+)')
  return {length = length + 0, head = head, tail = tail}
end

local function encode_queue(queue)
  return queue.length > 0 and format('%d %s %s', queue.length, queue.head, queue.tail)
end

-- The barging window (see lib/barging), or false if none is open.
local function decode_window(text, now)
  if not text then return false end
  local ends, used, client = match(text, WINDOW_PATTERN)
  local open = now < ends + 0 and ends - now <= LONGEST_WINDOW
  return open and {ends = ends + 0, used = used == '1', client = client}
end

local function encode_window(window)
  return window and format(WINDOW, window.ends, window.used and 1 or 0, window.client)
end

local function decode_record(id, text)
  local status, ends, seq, a, b, c, terms = match(text, '^([how]) (%d+) (%d+) (%d+) (%S+) (%S+) (.*)')
  if not status then
    local other, expiry, note = match(text, '^(.) (%d+) (.*)')
    return {id = id, status = other, ends = tonumber(expiry), note = note}
  end
  local claim = new_claim(id, terms)
  claim.status, claim.ends, claim.seq = status, ends + 0, seq + 0
  if status == HOLDER then
    claim.token, claim.since, claim.depth = a + 0, b + 0, c
  else
    claim.ticket, claim.before, claim.after = a + 0, b, c
  end
  return claim
end

local function encode_record(r)
  if r.status == HOLDER then
    local token, since = format('%d', r.token), format('%d', r.since)
    return format(HOLD, format('%d', r.ends), format('%d', r.seq), token, since, r.depth) .. r.terms
  elseif r.terms then
    return format('%s %d %d %d %s %s ', r.status, r.ends, r.seq, r.ticket, r.before, r.after)
      .. r.terms
  end
  return format('%s %d ', r.status, r.ends) .. r.note
end

-- A record's status and end, without the cost of decoding it. Nothing for a summary field.
local function peek_record(text)
  local status, ends = match(text, '^([howxc]) (%d+)')
  return status, tonumber(ends)
end

-- A heartbeat's note: whether the channel is sharded, whether it is subscribed, and its name.
local function decode_heartbeat(note)
  local how, subscribed, channel = match(note, '(.)(.)(.*)')
  return how == 's', subscribed == 'y', channel
end

local function set_kind(claim, kind)
  claim.terms = kind .. string.sub(claim.terms, 2)
end

-- Whether a holder is only the lease that a release has left behind in this way.
local function is_left_by(how, hold)
  return string.sub(hold.id, -#how) == how
end

-- Whether a holder has the id of an acquire. A lease that was left behind and a latch do not.
local function is_acquired(hold)
  return not (is_left_by(RAN, hold) or is_left_by(DETACHED, hold) or match(hold.id, '^%a+:0$'))
end
