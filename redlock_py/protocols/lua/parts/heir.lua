-- A waiter in the releasing client needs no offer: the release's reply can carry its lease. For a
-- plain lock() it may go ahead of other clients, if it was waiting before its client's run of holds
-- began, and that run is still short.
local LONGEST_RUN = 25000

local function in_run(heir, run_began)
  return heir.kind == LOCK and heir.ticket < run_began and now < run_began + LONGEST_RUN
    and get(queue.head).kind == LOCK
end

-- Returns the heir's token, if it now holds the lock.
local function bequeath(released, id, ttl, run_began)
  local heir = id and get(id)
  if not heir or (turn and turn.kept) then return end
  if heir.status == HOLDER then  -- by an earlier copy of this release, whose reply was lost
    local client = get(client_of(id))
    if client then tell(client, id) end
  elseif released and heir.status == WAITER and admissible(heir)
      and (id == queue.head or in_run(heir, tonumber(run_began))) then
    unlink(heir)
    enter(heir)
    grant(heir, tonumber(ttl))
    turn = nil
    return heir.token
  end
end
