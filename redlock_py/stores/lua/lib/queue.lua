-- The waiters: a list that is linked through their records, and sorted by ticket.
--#include lib/hash
local LONG_QUEUE = 32

local function earlier(a, b)
  return a.ticket < b.ticket or (a.ticket == b.ticket and a.id < b.id)
end

-- The head's `before` is left stale, which saves a write on every hand-off.
local function join(hash, left, right)
  if left == NOBODY then
    hash.queue.head = right
  else
    get(hash, left).after = right
    put(hash, get(hash, left))
  end
  if right == NOBODY then
    hash.queue.tail = left
  elseif left ~= NOBODY then
    get(hash, right).before = left
    put(hash, get(hash, right))
  end
end

local function unlink(hash, waiter)
  join(hash, waiter.id == hash.queue.head and NOBODY or waiter.before, waiter.after)
  hash.queue.length = hash.queue.length - 1
end

-- After a restart thousands come back for their old places, in any order, and a walk from the head
-- for each would take quadratic time. So in a long queue each leaves signposts to itself: for the
-- spans of time, from short to long, that its ticket lies in.
local function signposts(hash, ticket)
  local fields = {}
  for level = 1, hash.queue.length > LONG_QUEUE and 6 or 0 do
    fields[level] = format('^%d.%d', level, math.floor(ticket / 16 ^ (level + 1)))
  end
  return fields
end

local function nearest_waiter(hash, ticket)
  for _, field in ipairs(signposts(hash, ticket)) do
    local waiter = get(hash, field) and get(hash, get(hash, field).note)
    if waiter and waiter.status == WAITER then return waiter end
  end
  return get(hash, hash.queue.head)
end

-- The waiters before and after the place that a ticket is for. If the search is `bounded` it may
-- find nothing, and then leaves a signpost from which the next one goes on.
local function find_place(hash, claim, bounded)
  local head, tail = hash.queue.head, hash.queue.tail
  if tail == NOBODY or earlier(get(hash, tail), claim) then return tail, NOBODY end
  if earlier(claim, get(hash, head)) then return NOBODY, head end
  local left, steps = nearest_waiter(hash, claim.ticket), 0
  while earlier(claim, left) or earlier(get(hash, left.after), claim) do
    left, steps = get(hash, earlier(claim, left) and left.before or left.after), steps + 1
    if bounded and steps > LONG_QUEUE and allowance <= 0 then
      return put_tombstone(hash, signposts(hash, claim.ticket)[1], left.id)
    end
  end
  return left.id, left.after
end

-- A newcomer goes last. One that has a ticket gets its old place back.
local function enqueue(hash, claim)
  local queue = hash.queue
  local left, right = queue.tail, NOBODY
  if claim.ticket == 0 then
    -- Whatever the clock says, it sorts after an offer that may go back to the queue, and after a
    -- holder, whose token can serve as a ticket.
    local last = get(hash, left ~= NOBODY and left or hash.state.newest)
    claim.ticket = math.max(hash.now, hash.state.token + 1, last and (last.ticket or 0) + 1 or 0)
  else
    left, right = find_place(hash, claim)
    for _, field in ipairs(signposts(hash, claim.ticket)) do put_tombstone(hash, field, claim.id) end
  end
  --@queued
  claim.status, claim.ends, claim.before = WAITER, 0, NOBODY
  put(hash, claim)
  join(hash, left, claim.id)
  join(hash, claim.id, right)
  queue.length = queue.length + 1
end

-- Deletes a hold, an offer or a place in the queue.
local function remove_claim(hash, claim)
  if claim.status == WAITER then unlink(hash, claim) end
  remove(hash, claim)
end
