-- End a claim, be it a hold, an offer or a place in the queue, and offer the lock on.
--
-- KEYS   the name's hash
-- ARGV   id
--        token  the hold's, or 0 if the caller has none
--        doubt  1 if a copy of its acquire may still arrive, else 0
-- Reply  with a token: 1 if released
--                      2 if absent, from a hash that has known the token and not been forced since
--                      0 if absent otherwise
--        without one:  the obstacle
local name, id, token, doubt = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == '1'
--#include parts/read
local fields = read(name, id)
--#include parts/quick_release
local now = server_time()
--#include parts/queue
local TOMBSTONE_LASTS = 50000000

token = tonumber(token)
local claim = open_current(name, id, fields)
if claim and claim.status ~= TOMBSTONE then
  if claim.status == WAITER then unlink(claim) end
  remove(claim)
end
if doubt then put({id = id, status = TOMBSTONE, ends = now + TOMBSTONE_LASTS}) end
make_offers(id)
settle(id, true)

if token == 0 then return obstacle() end
if claim and claim.status == HOLDER then return claim.token == token and 1 or 0 end
return token > tonumber(state.floor) and token <= state.token and 2 or 0
