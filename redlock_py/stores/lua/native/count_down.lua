-- Count a latch down, and begin it if need be. Sending it again, with the same id, counts no more.
--
-- KEYS   the latch's hash
-- ARGV   id, terms and the latch's ttl; then the caller's own id, which counts only once, or ''
-- Reply  {'counted', 1 if this count-down, or one with the caller's own id, opened the latch}
--        {'differs', the count that the latch has}
--#include lib/latch
local SEEN, OPENED = 'seen', 'opened'  -- the notes of a count-down's tombstone, and of its own id

local id, ttl, own_id = ARGV[1], ARGV[3] + 0, ARGV[4] ~= '' and COUNTED .. ARGV[4]
local hash = open_current(KEYS[1], server_time(), LATCH)
if get(hash, id) then
  touch(hash.key)
  return {'counted', get(hash, id).note == OPENED and 1 or 0}
end
local asked = new_claim(LATCH, ARGV[2])
local latch = get(hash, LATCH) or asked
if latch.limit ~= asked.limit then return {'differs', latch.limit} end
if not latch.status then begin_latch(hash, latch, ttl) end

-- Nothing counts any more, so an open latch need not know who has. If it is to outlast their late
-- copies it needs no tombstones either, and might never be used again to sweep them out.
local function open_latch()
  each_field(hash, function(field, value)
    if is_counted_id(field) or (ttl >= LATEST and match(value, '^x %d+ ' .. SEEN .. '$')) then
      remove(hash, {id = field})
    end
  end)
  latch.ends, hash.ended[LATCH] = 0, true
end

local repeated = own_id and get(hash, own_id)
local note = repeated and repeated.note == OPENED and OPENED or SEEN
if not is_open(latch) and not repeated then
  latch.seq = latch.seq + 1
  if is_open(latch) then
    open_latch()
    note = OPENED
  end
  if own_id then put(hash, {id = own_id, status = 'i', ends = 0, note = note}) end
  prolong(hash, latch, ttl)
end
turn_away(hash, id, note)  -- also if it does not count, as a late copy could meet the next latch
save(hash)
return {'counted', note == OPENED and 1 or 0}
