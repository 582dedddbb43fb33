-- Take a place in the queue, and nothing more, even if the lock is free. For the moments after a
-- restart, when forgotten holders have yet to hear of it and earlier waiters have yet to return.
--
-- KEYS   the name's hash
-- ARGV   those of native/acquire; then how long it is until the claim may be granted
-- Reply  'queued', 'again' or 'late', as from native/acquire
--#include lib/acquire

local asked = read_request()
local hash = open_current(KEYS[1], server_time(), asked.id)
if is_late(hash, asked) then return {'late'} end
local claim = get(hash, asked.id)
local returning = not claim and asked.ticket > 0
if not claim then
  claim = new_claim(asked.id, asked.terms)
  claim.ticket = asked.ticket
  if returning and not find_place(hash, claim, true) then
    commit(hash, claim.id)
    return {'again', ''}
  end
  enqueue(hash, claim)
elseif claim.status == OFFER then
  requeue(hash, claim)
end
claim.seq = asked.seq
put(hash, claim)
record_heartbeat(hash, claim.id, asked.heartbeat)
commit(hash, claim.id)
-- A hold that a release has handed to the claim stays, and its next acquire takes it up.
local ticket = claim.status == WAITER and claim.ticket or asked.ticket
return {'queued', ticket, ARGV[9] + 0, returning and 1 or 0, '', hash.now}
