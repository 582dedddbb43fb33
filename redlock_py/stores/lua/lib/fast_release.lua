-- The usual release, without the queue's code: the only holder leaves, and no offer is due. Says
-- whether it was that case.
--#include codec/layout

local function fast_release(key, fields, id, token, receipt, may_migrate)
  local state, queue, window, _, own, _, watch = unpack(fields)
  --@release_is_watched
  if watch or not (own and match(own, HOLD_PATTERN)) then return false end  -- it may be a tombstone
  if queue then
    local ends, used = match(window or '', WINDOW_PATTERN)
    local left = used == '1' and ends - server_time() or 0
    if left <= 0 or left > LONGEST_WINDOW then return false end
  end
  local floor, last_token, expires, inside = match(state, IDLE_PATTERN)
  local writers, readers, permits, _, newest = match(inside or '', INSIDE_PATTERN)
  if newest ~= id or last_token ~= token or writers + readers + permits ~= 1 then return false end
  -- A hold's record is too long for Redis's compact encoding, to which a hash never goes back. Many
  -- names are used only once, so after a first use the key is deleted, and made anew. A slot that is
  -- migrating would refuse the second half of that.
  local first_use = token - floor == 1 and not may_migrate
  local receipt_ends, now = expires, nil
  if expires + 0 == PINNED then
    now = server_time()
    if now < token + 0 or (not queue and call('HGET', key, KEEP)) then return false end
    receipt_ends = format('%d', now + LINGER)
    expires = queue and expires or receipt_ends
  elseif expires - token > LINGER + 2 * SLACK then
    return false  -- after a long lease, the key's expiry has to be brought forward
  end
  call('HDEL', key, id, VOID .. id, first_use and 'state' or id)
  call('HSET', key, 'state', format(IDLE, floor, token, expires),
       receipt, format(TOMBSTONE_AT, receipt_ends) .. id)
  if (now or first_use) and not queue then expire_at(key, expires + 0, now or server_time()) end
  return true
end
