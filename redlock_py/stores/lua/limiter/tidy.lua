-- Gives pinned rate limiters that have ended an expiry. Also pins those that came into use before
-- the server could evict, and deletes those in format 1 that have long ended.
--
-- KEYS   rate limiters' hashes
-- ARGV   'pin' or ''
-- Reply  {'tidied', how many of the keys it has finished with}
--#include limiter/state
local PINNED_IN_FORMAT_1 = '^1 %d+ (%d+) 9000000000000000'  -- gives the last token

local function tidy(key)
  local state = call('HGET', key, 'state')
  local name = state and open_name(key, state)
  if name then
    local in_use = name.in_use_until > name.now
    --@limiter_tidied
    if (name.pinned and not in_use) or (in_use and not name.pinned and ARGV[1] == 'pin') then
      call('HDEL', key, '-')  -- a full server checks only the first write, and allows this one
      save_name(name, in_use)
    end
  elseif state then
    local token = match(state, PINNED_IN_FORMAT_1)
    local ends = match(call('HGET', key, 'spent:0') or '', '^h (%d+)') or 0
    if token and max(token + 0, ends + 0) + LATEST < server_now then
      call('PEXPIRE', key, 0)
      return true  -- that can take milliseconds
    end
  end
end

for n, key in ipairs(KEYS) do
  local readable, slow = pcall(tidy, key)  -- a damaged key must not stop the others
  if readable and slow then return {'tidied', n} end
end
return {'tidied', #KEYS}
