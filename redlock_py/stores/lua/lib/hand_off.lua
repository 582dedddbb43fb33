-- If the head of the queue is in the releasing client, it needs no offer: the release's reply can
-- carry its lease.
--#include lib/offers

-- Returns the successor's token, if this gave it the lock.
local function hand_off(hash, released, id, ttl)
  local successor = get(hash, id)
  if not successor or (hash.window and hash.window.used) then return end
  local client = live_client(hash, id)  -- a release can arrive late, after its client has died
  if not client then return end
  if successor.status == HOLDER then  -- by an earlier copy of this release, whose reply was lost
    notify(client, id)
  elseif released and successor.status == WAITER and id == hash.queue.head
      and admissible(hash.state, successor) then
    unlink(hash, successor)
    enter(hash.state, successor)
    grant(hash.state, successor, hash.now, ttl)
    put(hash, successor)
    hash.window = false
    return successor.token
  end
end
