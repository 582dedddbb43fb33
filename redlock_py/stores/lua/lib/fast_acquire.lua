-- The usual acquire, without the queue's code: a new claim that fits, when the queue is empty or its
-- client may barge. Returns the token, or nothing for the general path.
--#include lib/grants

local function fast_acquire(key, now, fields, claim, ttl)
  if fields.own or fields.void then return end
  if fields.queue then
    local window = decode_window(fields.window, now)
    local barges = window and window.used and window.client == client_of(claim.id)
    if not (barges and allows_barging(claim)) then return end
  end
  local state = fields.state and decode_state(fields.state) or new_state(now)
  if not admissible(state, claim) or (occupancy(state) > 0 and now >= state.due) then return end
  enter(state, claim)
  grant(state, claim, now, ttl)
  local expiry_moved = move_expiry(state, now, claim.ends)
  -- A key that lives on has to be swept now and then, or its receipts would pile up.
  if expiry_moved and fields.state and now >= (fields.next_sweep or 0) then return end
  call('HSET', key, 'state', encode_state(state), claim.id, encode_hold(claim))
  if expiry_moved then write_expiry(key, state, now) end
  return claim.token
end
