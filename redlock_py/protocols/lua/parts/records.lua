-- The records in a name's hash, to and from text. docs/format.md describes them.
local HOLDER, OFFER, WAITER, TOMBSTONE, CLIENT = 'h', 'o', 'w', 'x', 'c'
local LOCK, FAIR, CANDIDATE, READ, PERMIT = 'l', 'f', 'q', 'r', 's'
local NOBODY = '-'

local function decode(id, text)
  local status, ends, seq, a, b, c, terms, kind, permits, limit =
    match(text, '^([how]) (%d+) (%d+) (%d+) (%S+) (%S+) ((.) (%d+) (%d+) .*)')
  if status == HOLDER then
    return {id = id, status = status, ends = tonumber(ends), seq = tonumber(seq), terms = terms,
            kind = kind, permits = tonumber(permits),
            token = tonumber(a), since = tonumber(b), depth = c}
  elseif status then
    return {id = id, status = status, ends = tonumber(ends), seq = tonumber(seq), terms = terms,
            kind = kind, permits = tonumber(permits), limit = tonumber(limit),
            ticket = tonumber(a), before = b, after = c}
  end
  local note
  status, ends, note = match(text, '^(.) (%d+) (.*)')
  return {id = id, status = status, ends = tonumber(ends), note = note}
end

local function encode(r)
  if r.status == HOLDER then
    return format('h %d %d %d %d %s ', r.ends, r.seq, r.token, r.since, r.depth) .. r.terms
  elseif r.terms then
    return format('%s %d %d %d %s %s ', r.status, r.ends, r.seq, r.ticket, r.before, r.after)
      .. r.terms
  end
  return format('%s %d ', r.status, r.ends) .. (r.note or '')
end
