-- Every other field.
--#include codec/holds

local function decode_queue(text)
  local length, head, tail = match(text or '0 - -', '(%d+) (%S+) (%S+)')
  return {length = length + 0, head = head, tail = tail}
end

local function encode_queue(queue)
  return queue.length > 0 and format('%d %s %s', queue.length, queue.head, queue.tail)
end

local function encode_window(window)
  return window and format('%d %d %s', window.ends, window.used and 1 or 0, window.client)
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
    return encode_hold(r)
  elseif r.terms then
    return format('%s %d %d %d %s %s ', r.status, r.ends, r.seq, r.ticket, r.before, r.after)
      .. r.terms
  end
  return encode_note(r.status, r.ends, r.note)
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
