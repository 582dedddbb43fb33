-- Ask a rate limiter for permits. They are granted as a semaphore's are, and then stay spent for
-- `ttl`, with no holder. Sending it again, with the same id, spends no more.
--
-- KEYS   the limiter's hash
-- ARGV   as in native/acquire
-- Reply  as that of native/acquire
--#include lib/acquire

local asked = read_request()
local hash = open_current(KEYS[1], server_time(), asked.id)
local own = get(hash, asked.id)
if own and own.note == SPENT then
  touch(hash.key)
  return {'granted', 0}
end
asked.on_grant = spend
return acquire(hash, asked)
