-- Remove waiters that their client no longer has, and list the client's others. A server that has
-- gone back in time has such strays. Each would be offered the lock in turn, and not take it.
--
-- KEYS   the name's hash
-- ARGV   the client; then the ids to remove
-- Reply  {'waiting', the ids of the client's remaining waiters, also those with an offer or
--        a provisional hold}
--#include lib/offers

local hash = open_current(KEYS[1], server_time(), NOBODY)

local function is_waiting(record)
  return record and (record.status == WAITER or record.status == OFFER or is_provisional(record))
end

for i = 2, #ARGV do
  if is_waiting(get(hash, ARGV[i])) then
    remove_claim(hash, get(hash, ARGV[i]))
    turn_away(hash, ARGV[i], '')  -- it may have come from a late copy, and more may follow
  end
end
make_offers(hash, NOBODY)
commit(hash, NOBODY, true)

local remaining = {}
each_stored(hash, function(id)
  if client_of(id) == client_of(ARGV[1]) and is_waiting(get(hash, id)) then
    remaining[#remaining + 1] = id
  end
end)
return {'waiting', remaining}
