-- Remove waiters that their client no longer has, and list the client's others. A server that has
-- gone back in time has such strays. Each would be offered the lock in turn, and not take it.
--
-- KEYS   the name's hash
-- ARGV   the client; then the ids to remove
-- Reply  the ids of the client's remaining waiters, with an offer or without
--#include parts/read
local now = server_time()
--#include parts/queue

open_current(KEYS[1], NOBODY)
for i = 2, #ARGV do
  local stray = get(ARGV[i])
  if stray and stray.status == WAITER then unlink(stray) end
  if stray and (stray.status == WAITER or stray.status == OFFER) then remove(stray) end
end
make_offers(NOBODY)
settle(NOBODY, true)

local fields, remaining = call('HGETALL', key), {}
for i = 1, #fields, 2 do
  if client_of(fields[i]) == '@' .. ARGV[1] and match(fields[i + 1], '^[wo] ') then
    remaining[#remaining + 1] = fields[i]
  end
end
return remaining
