-- Remove waiters that their client no longer has, and list the client's others. A server that has
-- gone back in time has such strays. Each would be offered the lock in turn, and not take it.
--
-- KEYS   the name's hash
-- ARGV   the client; then the ids to remove
-- Reply  {'waiting', the ids of the client's remaining waiters, with an offer or without}
--#include lib/offers

local hash = open_current(KEYS[1], server_time(), NOBODY)
for i = 2, #ARGV do
  local stray = get(hash, ARGV[i])
  if stray and (stray.status == WAITER or stray.status == OFFER) then remove_claim(hash, stray) end
end
make_offers(hash, NOBODY)
commit(hash, NOBODY, true)

local remaining = {}
each_stored(hash, function(id, status)
  if (status == WAITER or status == OFFER) and client_of(id) == client_of(ARGV[1]) then
    remaining[#remaining + 1] = id
  end
end)
return {'waiting', remaining}
