-- New claims, and the records of holds.
--#include codec/state

-- The field of a claim's client, which holds its last heartbeat.
local function client_of(id)
  return '@' .. match(id, '^[^:]*')
end

-- The state of a name that has no hash. Every token so far is below its floor.
local function new_state(now)
  return {floor = format('%d', now - 1), token = now - 1, expires = 0, writers = 0, readers = 0,
          permits = 0, due = 0, newest = NOBODY}
end

-- A claim that is not stored yet. Its terms are "kind permits limit pid host owner".
local function new_claim(id, terms)
  local kind, permits, limit = match(terms, '(.) (%d+) (%d+)')
  return {id = id, terms = terms, kind = kind, permits = permits + 0, limit = limit + 0,
          status = false, ends = 0, seq = 0, token = 0, since = 0, depth = '1', ticket = 0}
end

local function encode_hold(hold)
  return format('h %d %d %d %d %s ', hold.ends, hold.seq, hold.token, hold.since, hold.depth)
    .. hold.terms
end
