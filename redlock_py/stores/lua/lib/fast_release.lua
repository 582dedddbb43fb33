-- The usual release, without the queue's code: the only holder leaves, and no offer is due. Says
-- whether it was that case.
--#include codec/state

local function fast_release(key, fields, id, token, receipt)
  if not (fields.own and is_hold(fields.own)) then return false end  -- it may be a tombstone
  if fields.queue then
    local window = decode_window(fields.window, server_time())
    if not (window and window.used) then return false end
  end
  local state = decode_state(fields.state)
  if occupancy(state) ~= 1 or state.newest ~= id or state.token ~= token then return false end
  -- After a long lease the key's expiry has to be brought forward.
  if state.expires - token > LINGER + 2 * SLACK then return false end
  state.writers, state.readers, state.permits = 0, 0, 0
  call('HDEL', key, id, VOID .. id)
  call('HSET', key, 'state', encode_state(state), receipt, encode_note(TOMBSTONE, state.expires, id))
  return true
end
