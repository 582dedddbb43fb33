-- Try for several names in order, and stop at the first that is not granted. Sending it again,
-- with the same ids, repeats the grants.
--
-- KEYS   a hash for each name
-- ARGV   terms and ttl, as in native/acquire; then an id for each name
-- Reply  that of native/acquire for each name that was tried, or {'failed'} if that name needs a
--        request of its own, as after an error
--#include lib/acquire

local now, replies = server_time(), {}
for n, key in ipairs(KEYS) do
  local id = ARGV[n + 2]
  local asked = {id = id, terms = ARGV[1], ttl = ARGV[2] + 0, seq = 1, ticket = 0, parent = NOBODY,
                 heartbeat = ''}
  local worked, reply = pcall(function()
    return allowance > 0 and acquire(open_current(key, now, id), asked)
  end)
  replies[n] = worked and reply and reply[1] ~= 'again' and reply or {'failed'}
  if replies[n][1] ~= 'granted' then break end
end
return replies
