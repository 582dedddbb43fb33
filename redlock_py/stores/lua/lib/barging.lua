-- A hand-off between processes leaves the lock idle for two round trips, which is several times a
-- short hold. So a client that has waited for a plain lock() gets a window, in which it may take
-- the lock again ahead of the queue. Its first release still makes an offer, so a lock that it
-- does not want back is not left idle. Once it has come back, the window is `used`, and no offers
-- are made until the window ends.
--#include lib/offers
local ALL_WINDOWS = 32000   -- those of all who wait add up to no more than this

local function open_window(hash, claim)
  --@barging
  hash.window = allows_barging(claim.kind)
    and {ends = hash.now + RETURN_WITHIN, used = false, client = client_of(claim.id)}
end

-- Whether a newcomer may enter ahead of the queue. May take back an offer to make room for it.
local function barge(hash, claim, waits)
  local window = hash.window
  if not window or not allows_barging(claim.kind) then return false end
  local own_window = window.client == client_of(claim.id)
  local clock_runs = hash.now > window.ends - RETURN_WITHIN  -- on a frozen test clock it never ends
  local offer = own_window and not window.used and clock_runs and sole_offer(hash)
  if offer and allows_barging(offer.kind) then
    requeue(hash, offer)
    window.used, window.just_used = true, true
    window.ends = hash.now + math.min(LONGEST_WINDOW, math.floor(ALL_WINDOWS / hash.queue.length))
  end
  -- Anyone's single try may enter too: "busy" must mean that somebody holds the lock.
  return window.used and (own_window or not waits) and admissible(hash.state, claim)
end
