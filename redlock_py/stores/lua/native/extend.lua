-- Give a provisional hold its full lease.
--
-- KEYS   the name's hash
-- ARGV   id, token, ttl
-- Reply  {'extended', id}, which no other request is answered with
--        {'ignored'} if the hold has ended, or a later request has come first
--#include lib/provisional

local hash, hold = open_hold(KEYS[1], server_time(), ARGV[1], ARGV[2] + 0)
if not (hold and is_provisional(hold)) then return {'ignored'} end
give_full_lease(hash, hold, ARGV[3] + 0)
hold.since = hash.now  -- as if it had taken up an offer: see release.lua on short holds
put(hash, hold)
save(hash, true)
return {'extended', hold.id}
