-- End a claim, be it a hold, an offer or a place in the queue, and offer the lock on.
--
-- KEYS   the name's hash
-- ARGV   id
--        hold   "token receipt", or "0" if the caller has no hold, where
--          receipt  names the field that tells a later copy of this request that it is done
--        line   "doubt" or "doubt heir ttl run_began", where
--          doubt  is 1 if a copy of its acquire may still arrive, else 0
--          heir   is the same client's first waiter (see parts/heir)
-- Reply  with a token: the heir's token if released to it
--                      1 if released otherwise, by this copy or an earlier one
--                      2 if absent, from a hash that has known the token and not been forced since
--                      0 if absent otherwise
--        without one:  the obstacle
local name, id, line = KEYS[1], ARGV[1], ARGV[3]
local token, receipt = string.match(ARGV[2], '(%d+) ?(.*)')
receipt = '=' .. receipt
local doubt = string.sub(line, 1, 1) == '1'
--#include parts/read
local fields, now = read(name, id), nil
--#include parts/quick_release
now = now or server_time()
--#include parts/queue
--#include parts/heir

token = tonumber(token)
local claim = open_current(name, id, fields)
if claim and claim.status ~= TOMBSTONE then
  if claim.status == WAITER then unlink(claim) end
  remove(claim)
end
if get('~' .. id) then delete('~' .. id) end
if doubt then put({id = id, status = TOMBSTONE, ends = now + LATEST}) end
local released = claim and claim.status == HOLDER and claim.token == token
if released then put({id = receipt, status = TOMBSTONE, ends = now + LATEST, note = id}) end
local heirs_token = bequeath(released, match(line, ' (%S+) (%d+) (%d+)'))
make_offers(id)
settle(id, true)
if not next(changed) then touch(name) end

if token == 0 then return obstacle() end
if get(receipt) and get(receipt).note == id then return heirs_token or 1 end
if claim and claim.status == HOLDER then return 0 end
return token > tonumber(state.floor) and token <= state.token and 2 or 0
