-- End a claim, be it a hold, an offer or a place in the queue, and offer the lock on.
--
-- KEYS   the name's hash
-- ARGV   id
--        token     the hold's, or 0 if the caller has none
--        receipt   the field that tells a later copy of this request that it is done, or ''
--        in doubt  1 if a copy of its acquire may still arrive, else 0
--        sharded   1 if its key may be moving to another server, else 0
--        and perhaps the id and ttl of the same client's first waiter (see lib/hand_off)
-- Reply  {'released'}, by this copy or an earlier one
--        {'handed off', the successor's token}
--        {'absent'} from a hash that has known the token, and has not been forced since
--        {'gone'} if it is absent otherwise
--        {'busy', ...} if the caller had no token (see busy_reply)
--#include lib/fast_release
local first_read = read_fields(KEYS[1], ARGV[1])
if ARGV[3] ~= '' and ARGV[4] == '0'
    --@fast_release
    and fast_release(KEYS[1], first_read, ARGV[1], ARGV[2], ARGV[3], ARGV[5] == '1') then
  return {'released'}
end

--#include lib/hand_off
--#include lib/release
local id, token, receipt, in_doubt = ARGV[1], ARGV[2] + 0, ARGV[3], ARGV[4] == '1'
local hash = open_current(KEYS[1], server_time(), id, first_read)
local hold, released = end_claim(hash, id, token, receipt, in_doubt)
local successor_token = ARGV[7] and hand_off(hash, released, ARGV[6], ARGV[7] + 0)
-- Holds this short are best served by barging, which begins with an offer that is taken back.
if released and allows_barging(hold.kind) and hash.now < hold.since + RETURN_WITHIN then
  hash.provisional = false
end
local reply = finish_release(hash, id, token, receipt, hold)
return successor_token and {'handed off', successor_token} or reply
