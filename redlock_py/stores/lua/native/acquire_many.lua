-- Try for several names in order, and stop at the first that is not granted. Sending it again,
-- with the same ids, repeats the grants.
--
-- KEYS   a hash for each name
-- ARGV   terms and ttl, as in native/acquire; then an id for each name
-- Reply  that of native/acquire for each name that was tried, or {'failed'} for an error, which
--        a request for that name alone will show
--#include lib/acquire

local now, replies = server_time(), {}
for n, key in ipairs(KEYS) do
  local id = ARGV[n + 2]
  local asked = {id = id, terms = ARGV[1], ttl = ARGV[2] + 0, seq = 1, ticket = 0, parent = NOBODY,
                 heartbeat = ''}
  local worked, reply = pcall(function() return acquire(open_current(key, now, id), asked) end)
  replies[n] = worked and reply or {'failed'}
  if replies[n][1] ~= 'granted' then break end
end
return replies
