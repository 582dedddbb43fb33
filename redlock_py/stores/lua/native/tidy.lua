-- End what dead clients have left in pinned keys, and give those that are then idle an expiry.
--
-- KEYS   hashes of any names
-- Reply  {'tidied', how many of the keys it has finished with}
--#include lib/offers

-- Returns whether there is more to do.
local function tidy(key, now)
  local fields = read_fields(key, NOBODY)
  local state, mid_sweep = decode_state(fields[1], now), (tonumber(fields[4]) or 0) < 0
  if state.expires ~= PINNED or (occupancy(state) > 0 and now < state.due and not mid_sweep) then
    return
  end
  local hash = open(key, now, NOBODY, fields)
  sweep(hash)
  make_offers(hash, NOBODY)
  -- This is no use of the name, so it lingers only as long as it would have anyway.
  local last_use = hash.state.token
  local unread = scan(hash, '0', function(_, text)
    last_use = math.max(last_use, (select(2, peek_record(text)) or 0) - LINGER)
  end)
  hash.last_use = unread and now or last_use
  commit(hash, NOBODY, true)
  return hash.unfinished and hash.state.expires == PINNED  -- else the rest goes with the key
end

local now = server_time()
for n, key in ipairs(KEYS) do
  local readable, more = pcall(tidy, key, now)  -- a damaged key must not stop the others
  if readable and more then return {'tidied', n - 1} end
  if allowance <= 0 then return {'tidied', n} end
end
return {'tidied', #KEYS}
