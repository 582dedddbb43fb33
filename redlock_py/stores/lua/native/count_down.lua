-- Count a latch down, and begin it if need be. Sending it again, with the same id, counts no more.
--
-- KEYS   the latch's hash
-- ARGV   id, terms and the latch's ttl; then the caller's own id, which counts only once, or ''
-- Reply  {'granted', 0}, or {'differs', the count that the latch has}
--#include lib/latch

local id, ttl, own_id = ARGV[1], ARGV[3] + 0, ARGV[4] ~= '' and COUNTED .. ARGV[4]
local hash = open_current(KEYS[1], server_time(), LATCH)
if get(hash, id) then
  touch(hash.key)
  return {'granted', 0}
end
local asked = new_claim(LATCH, ARGV[2])
local latch = get(hash, LATCH) or asked
if latch.limit ~= asked.limit then return {'differs', latch.limit} end
if not latch.status then begin_latch(hash, latch, ttl) end

turn_away(hash, id, '')  -- also if it does not count, as a late copy could meet the next latch
if not is_open(latch) and not (own_id and get(hash, own_id)) then
  if own_id then put(hash, {id = own_id, status = 'i', ends = 0, note = ''}) end
  latch.seq = latch.seq + 1
  if is_open(latch) then latch.ends, hash.ended[LATCH] = 0, true end
  prolong(hash, latch, ttl)
end
save(hash)
return {'granted', 0}
