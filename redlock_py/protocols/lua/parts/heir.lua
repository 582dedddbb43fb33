-- A waiter in the releasing client needs no offer: the release's reply can carry its lease. For a
-- plain lock() it may go ahead of other clients, if it was waiting before its client's run of holds
-- began, and that run is still short.
local LONGEST_RUN = 25000

local function in_run(heir, run_began)
  -- run_began is a token, and those lie in the future for a while if the clock has gone back.
  return run_began <= now and now < run_began + LONGEST_RUN and heir.ticket < run_began
    and heir.kind == LOCK and get(queue.head).kind == LOCK
end

-- Returns the heir's token, if it now holds the lock.
local function bequeath(released, id, ttl, run_began)
  local heir = id and get(id)
  -- A release can arrive late, from a client that has died since.
  local client = heir and not (turn and turn.kept) and get(client_of(id))
  if not alive(client) then return end
  if heir.status == HOLDER then  -- by an earlier copy of this release, whose reply was lost
    tell(client, id)
  elseif released and heir.status == WAITER and admissible(heir)
      and (id == queue.head or in_run(heir, tonumber(run_began))) then
    unlink(heir)
    enter(heir)
    grant(heir, tonumber(ttl))
    turn = nil
    return heir.token
  end
end
