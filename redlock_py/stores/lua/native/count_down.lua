-- Count a latch down, and begin it if need be. Sending it again, with the same id, counts no more.
--
-- KEYS   the latch's hash
-- ARGV   id, terms and the latch's ttl
--        own id   the caller's, which counts only once, or ''
--        receipt  the field that tells a later copy of this request that it has run
-- Reply  {'counted', 1 if this count-down, or one with the caller's own id, opened the latch}
--        {'differs', the count that the latch has}
--#include lib/latch
local OPENED = ',opened'  -- ends the note of the opener's receipt, and is that of its own id

local id, ttl, own_id, receipt = ARGV[1], ARGV[3] + 0, ARGV[4] ~= '' and COUNTED .. ARGV[4], ARGV[5]
local hash = open_current(KEYS[1], server_time(), LATCH)
local noted = get(hash, receipt) and get(hash, receipt).note
if noted == id or noted == id .. OPENED or get(hash, id) then  -- the last if it was withdrawn
  touch(hash.key)
  return {'counted', noted == id .. OPENED and 1 or 0}
end
local asked = new_claim(LATCH, ARGV[2])
local latch = get(hash, LATCH) or asked
if latch.limit ~= asked.limit then return {'differs', latch.limit} end
if not latch.status then begin_latch(hash, latch, ttl) end

local repeated = own_id and get(hash, own_id)
local note = repeated and repeated.note or ''
if not is_open(latch) and not repeated then
  latch.seq = latch.seq + 1
  if is_open(latch) then
    forget_ids(hash)  -- nothing counts any more
    note, latch.ends, hash.ended[LATCH] = OPENED, 0, true
  end
  if own_id then put(hash, {id = own_id, status = 'i', ends = 0, note = note}) end
  prolong(hash, latch, ttl)
end
turn_away(hash, receipt, id .. note)  -- also if it does not count, as a copy could meet the next latch
save(hash)
return {'counted', note == OPENED and 1 or 0}
