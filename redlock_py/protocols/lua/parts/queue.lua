-- The waiters: a list linked through their records and sorted by ticket, and the offers made to
-- its head.
--#include parts/leases

local function client_of(id)
  return '@' .. match(id, '^[^:]*')
end

local function earlier(a, b)
  return a.ticket < b.ticket or (a.ticket == b.ticket and a.id < b.id)
end

-- The head's `before` is left stale, which saves a write on every hand-over.
local function join(left, right)
  if left == NOBODY then queue.head = right else get(left).after = right put(get(left)) end
  if right == NOBODY then
    queue.tail = left
  elseif left ~= NOBODY then
    get(right).before = left
    put(get(right))
  end
end

local function unlink(waiter)
  join(waiter.id == queue.head and NOBODY or waiter.before, waiter.after)
  queue.length = queue.length - 1
end

-- A newcomer goes last. One that has a ticket gets its old place back, usually near the head.
local function enqueue(claim)
  local left, right = queue.tail, NOBODY
  if claim.ticket == 0 then
    claim.ticket = left == NOBODY and now or math.max(now, get(left).ticket + 1)
  elseif left ~= NOBODY and earlier(claim, get(left)) then
    left, right = NOBODY, queue.head
    while earlier(get(right), claim) do left, right = right, get(right).after end
  end
  claim.status, claim.ends, claim.before = WAITER, 0, NOBODY
  put(claim)
  join(left, claim.id)
  join(claim.id, right)
  queue.length = queue.length + 1
end

-- An inbox is two letters and a channel: p(lain) or s(harded), then y if it is subscribed.
local function check_in(id, inbox)
  put({id = client_of(id), status = CLIENT, ends = now + ALIVE, note = inbox, alive = true})
end

-- A client that said it was subscribed, and is not, has been killed. One that is frozen or
-- powered off still looks subscribed, but stops checking in.
local function alive(client)
  if not client or client.ends <= now then return false end
  if client.alive == nil then
    local how, subscribed, channel = match(client.note, '(.)(.)(.*)')
    client.alive = subscribed ~= 'y'
      or redis.pcall('PUBSUB', how == 's' and 'SHARDNUMSUB' or 'NUMSUB', channel)[2] ~= 0
  end
  return client.alive
end

-- If the ACL denies the message, the waiter's next check-in makes up for it.
local function tell(client, message)
  local how, channel = match(client.note, '(.).(.*)')
  redis.pcall(how == 's' and 'SPUBLISH' or 'PUBLISH', channel, message)
end

-- Offers the lock to as many from the head as fit. An offer lasts as long as its client's
-- check-in, so however many clients are frozen, their offers all end within ALIVE.
local function make_offers(caller)
  while queue.length > 0 and state.writers == 0 and not (turn and turn.kept) do
    local waiter = get(queue.head)
    local client = get(client_of(waiter.id))
    if not alive(client) then
      unlink(waiter)
      delete(waiter.id)
    elseif admissible(waiter) then
      unlink(waiter)
      waiter.status = OFFER
      enter(waiter)
      set_lease(waiter, client.ends)
      if waiter.id ~= caller then tell(client, waiter.id) end
    else
      break
    end
  end
end

-- The offer that alone fills the lock, if there is one.
local function sole_offer()
  local newest = occupancy() > 0 and get(state.newest)
  return newest and newest.status == OFFER and occupancy() == newest.permits and newest
end

local function withdraw(offer)
  count(offer, -1)
  enqueue(offer)
end

-- How soon the lock may come free with no release to announce it.
local function next_chance()
  local delay = occupancy() > 0 and state.due - now or ALIVE
  -- The release that ends a turn usually comes first, and saves the waiter a request.
  if turn and turn.kept then delay = math.min(delay, turn.ends - now + 1000) end
  return math.max(delay, 0)
end

-- Saves, and warns the head if that chance comes before its next check-in would tell it.
local function settle(caller, urgent)
  if queue.length == 0 then
    if turn then turn.kept = false end
  elseif queue.head ~= caller and next(changed) and next_chance() < CHECK_IN then
    -- In a kept turn, the head whose offer was withdrawn has asked, and knows.
    local knows = turn and turn.kept
      and (turn.just_kept or (stored[2] and match(stored[2], ' (%S+)') == queue.head))
    local client = not knows and get(client_of(queue.head))
    if client then tell(client, format('%s %d', queue.head, next_chance())) end
  end
  save(urgent)
end

-- Another claim of the caller's client that is next in line, or else ''. The client can tell
-- whether it is a stray: see queue/strays.
local function sibling_ahead(caller)
  local newest = occupancy() > 0 and client_of(state.newest) == client_of(caller)
    and get(state.newest)
  if newest and newest.status == OFFER then return newest.id end
  return queue.head ~= caller and client_of(queue.head) == client_of(caller) and queue.head or ''
end

-- For an error message: {terms of a holder or '', how long it has held, waiters}.
local function obstacle()
  local holder = occupancy() > 0 and get(state.newest)
  if occupancy() > 0 and not holder then
    local fields = call('HSCAN', key, 0, 'COUNT', 100)[2]
    for i = 1, #fields, 2 do
      holder = holder or (match(fields[i + 1], '^h ') and get(fields[i]))
    end
  end
  return {holder and holder.terms or '', holder and now - (holder.since or now) or 0, queue.length}
end
