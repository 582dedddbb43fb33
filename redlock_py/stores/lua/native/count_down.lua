-- Count a latch down, and begin it if need be. Sending it again, with the same id, counts no more.
--
-- KEYS   the latch's hash
-- ARGV   id, terms and the latch's ttl
--        own id   the caller's, which counts only once, or ''
--        receipt  the field that tells a later copy of this request that it has run
--        resume   what the last reply said to resume with, or ''
-- Reply  {'counted', 1 if this count-down, or one with the caller's own id, opened the latch}
--        {'again', what to resume with} while there are ids to delete
--        {'differs', the count that the latch has}
--#include lib/latch
local OPENED = ',opened'  -- ends the note of the opener's receipt, and is that of its own id

local id, ttl, own_id, receipt = ARGV[1], ARGV[3] + 0, ARGV[4] ~= '' and COUNTED .. ARGV[4], ARGV[5]
local hash = open_current(KEYS[1], server_time(), LATCH)
local asked = new_claim(LATCH, ARGV[2])
local latch = get(hash, LATCH) or asked

local function count_down()
  local repeated = own_id and get(hash, own_id)
  local note = repeated and repeated.note or ''
  if not is_open(latch) and not repeated then
    latch.seq = latch.seq + 1
    --@latch_opens
    if is_open(latch) then note, latch.ends, hash.ended[LATCH] = OPENED, 0, true end
    if own_id then put(hash, {id = own_id, status = 'i', ends = 0, note = note}) end
    prolong(hash, latch, ttl)
  end
  --@count_receipt
  turn_away(hash, receipt, id .. note)  -- also if it does not count, as a copy could meet the next latch
end

local function noted(note)
  return get(hash, receipt) and get(hash, receipt).note == id .. note
end

if not (noted('') or noted(OPENED) or get(hash, id)) then  -- the last if it was withdrawn
  if latch.limit ~= asked.limit then return {'differs', latch.limit} end
  local rest = not latch.status and begin_latch(hash, latch, ttl, ARGV[6])
  if rest then return again(hash, rest) end
  count_down()
end
-- Nothing counts in an open latch, so it need not know who has.
local rest = noted(OPENED) and is_open(latch) and forget_ids(hash, ARGV[6], OPENED)
if rest then return again(hash, rest) end
save(hash)
if not next(hash.changed) then touch(hash.key) end
--@count_reply
return {'counted', noted(OPENED) and 1 or 0}
