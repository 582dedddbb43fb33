-- End what dead clients have left in pinned keys, and give those that are then idle an expiry.
--
-- KEYS   hashes of any names
-- Reply  {'tidied'}
--#include lib/offers

local function tidy(key, now)
  local state = decode_state(call('HGET', key, 'state'), now)
  if state.expires ~= PINNED or (occupancy(state) > 0 and now < state.due) then return end
  local hash = open(key, now, NOBODY, read_fields(key, NOBODY))
  sweep(hash)
  make_offers(hash, NOBODY)
  -- This is no use of the name, so it lingers only as long as it would have anyway.
  hash.last_use = state.token
  each_stored(hash, function(_, _, ends) hash.last_use = math.max(hash.last_use, ends - LINGER) end)
  commit(hash, NOBODY, true)
end

local now = server_time()
for _, key in ipairs(KEYS) do pcall(tidy, key, now) end  -- a damaged key must not stop the others
return {'tidied'}
