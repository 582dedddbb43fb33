-- Try for the lock, join its queue or take up an offer: whichever applies.
-- Sending it again, with the same id, repeats the grant.
--
-- KEYS   the name's hash
-- ARGV   id         the claim, as client:number
--        terms      "kind permits limit pid host owner"
--        ttl        the lease
--        seq        the request's number within the claim
--        ticket     the place that it had in the queue, or 0
--        parent     the id of the same owner's write hold, which lets a reader in, or -
--        heartbeat  where to wake it (see decode_heartbeat), or '' for a single try
--        takes_grant  1 if it can take a provisional hold in place of an offer
-- Reply  {'granted', token}
--        {'queued', ticket, time to the next chance, 1 if it had lost its place, sibling ahead, now}
--        {'busy', ...} if a single try failed (see busy_reply)
--        {'again', ''} if there was too much to do before the answer was known
--        {'late'} if this is a late copy
--#include lib/fast_acquire
local start_time, first_read = server_time(), read_fields(KEYS[1], ARGV[1])
local fast_token = ARGV[5] == '0'
  --@fast_acquire
  and fast_acquire(KEYS[1], start_time, first_read, ARGV[1], ARGV[2], ARGV[3] + 0, ARGV[4])
if fast_token then return {'granted', fast_token} end

--#include lib/acquire
return acquire(open_current(KEYS[1], start_time, ARGV[1], first_read), read_request())
