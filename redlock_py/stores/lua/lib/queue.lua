-- The waiters: a list that is linked through their records, and sorted by ticket.
--#include lib/hash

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

-- A newcomer goes last. One that has a ticket gets its old place back, usually near the head.
local function enqueue(hash, claim)
  local queue = hash.queue
  local left, right = queue.tail, NOBODY
  if claim.ticket == 0 then
    claim.ticket = left == NOBODY and hash.now or math.max(hash.now, get(hash, left).ticket + 1)
  elseif left ~= NOBODY and earlier(claim, get(hash, left)) then
    left, right = NOBODY, queue.head
    while earlier(get(hash, right), claim) do left, right = right, get(hash, right).after end
  end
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
