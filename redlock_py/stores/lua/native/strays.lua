-- Remove waiters that their client no longer has, and list the client's others. A server that has
-- gone back in time has such strays. Each would be offered the lock in turn, and not take it.
--
-- KEYS   the name's hash
-- ARGV   the client; the cursor to list from, or '' for no list; then up to 100 ids to remove
-- Reply  {'waiting', the ids of the client's remaining waiters, also those with an offer or
--        a provisional hold, the cursor of the rest or ''}
--#include lib/offers

local hash = open_current(KEYS[1], server_time(), NOBODY)

local function is_waiting(record)
  return record and (record.status == WAITER or record.status == OFFER or is_provisional(record))
end

for i = 3, #ARGV do
  if is_waiting(get(hash, ARGV[i])) then
    remove_claim(hash, get(hash, ARGV[i]))
    turn_away(hash, ARGV[i], '')  -- it may have come from a late copy, and more may follow
  end
end
make_offers(hash, NOBODY)
commit(hash, NOBODY, true)

local remaining, client = {}, client_of(ARGV[1])
local rest = ARGV[2] ~= '' and scan(hash, ARGV[2], function(id, text)
  if peek_record(text) and client_of(id) == client and is_waiting(get(hash, id, text)) then
    remaining[#remaining + 1] = id
  end
end)
return {'waiting', remaining, rest or ''}
