-- List the live holders and waiters. Changes nothing. One who has an offer is still a waiter.
--
-- KEYS   the name's hash
-- Reply  {holders, waiters}, in no order
--        a holder is {terms, token, depth, time held, lease left}
--        a waiter is {terms, ticket, time waited}
--#include parts/read
local now = server_time()
--#include parts/queue

open(KEYS[1], NOBODY)
local holders, waiters = {}, {}
local function list_waiter(r)
  waiters[#waiters + 1] = {r.terms, r.ticket, now - r.ticket}
end

each_record(function(id, status, ends)
  if ends > now and status == HOLDER then
    local r = get(id)
    holders[#holders + 1] = {r.terms, r.token, tonumber(r.depth), now - r.since, ends - now}
  elseif ends > now and status == OFFER then
    list_waiter(get(id))
  end
end)
local id = queue.head
while id ~= NOBODY do
  if alive(get(client_of(id))) then list_waiter(get(id)) end
  id = get(id).after
end
return {holders, waiters}
