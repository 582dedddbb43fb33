-- A waiter in the releasing client needs no offer: the release's reply can carry its lease. For a
-- plain lock() it may go ahead of other clients, if it was waiting before its client's run of holds
-- began, and that run is still short.
--#include lib/offers
local LONGEST_RUN = 25000

local function may_overtake(hash, successor, run_began)
  -- run_began is a token, and those lie in the future for a while if the clock has gone back.
  return run_began <= hash.now and hash.now < run_began + LONGEST_RUN
    and successor.ticket < run_began
    and allows_barging(successor.kind) and allows_barging(get(hash, hash.queue.head).kind)
end

-- Returns the successor's token, if this gave it the lock.
local function hand_off(hash, released, id, ttl, run_began)
  local successor = get(hash, id)
  if not successor or (hash.window and hash.window.used) then return end
  local client = live_client(hash, id)  -- a release can arrive late, after its client has died
  if not client then return end
  if successor.status == HOLDER then  -- by an earlier copy of this release, whose reply was lost
    notify(client, id)
  elseif released and successor.status == WAITER and admissible(hash.state, successor)
      --@overtaking
      and (id == hash.queue.head or may_overtake(hash, successor, run_began)) then
    unlink(hash, successor)
    enter(hash.state, successor)
    grant(hash.state, successor, hash.now, ttl)
    put(hash, successor)
    hash.window = false
    return successor.token
  end
end
