-- A hand-over costs several times what a short hold does. So a client that has waited for a plain
-- lock() has a turn, in which it may take the lock again ahead of the queue. Its first release
-- still makes an offer, so a lock that it does not want back is not left idle. Once it has come
-- back the turn is `kept`, and no offers are made until the turn ends.
local LONGEST_TURN = 5000
local ROUND = 32000  -- the turns of all who wait add up to no more than this

local function start_turn(claim)
  turn = claim.kind == LOCK
    and {ends = now + RETURN_WITHIN, kept = false, client = client_of(claim.id)}
end

-- Whether a newcomer may go ahead of the queue. If so, the lock is free for it.
local function take_turn(claim, waits)
  if not turn or claim.kind ~= LOCK then return false end
  local mine = turn.client == client_of(claim.id)
  if turn.kept then
    -- Anyone's single try may have it too: "busy" must mean that somebody holds it.
    return occupancy() == 0 and (mine or not waits)
  end
  local offer = mine and sole_offer()
  if offer and offer.kind == LOCK then
    withdraw(offer)
    turn.kept, turn.just_kept = true, true
    turn.ends = now + math.min(LONGEST_TURN, math.floor(ROUND / queue.length))
  end
  return turn.kept
end
