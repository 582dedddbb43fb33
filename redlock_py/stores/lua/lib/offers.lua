-- Offering the lock to the head of the queue, and skipping waiters whose client has died.
--#include lib/expiry
--#include lib/queue
--#include lib/provisional
local HEARTBEAT = 1000000  -- how often a waiting client shows that it is alive
local MOST_OFFERS = 100    -- that one script makes, or dead waiters that it skips
local RETURN_WITHIN = 900  -- how soon after its grant a client must come back, to barge

-- On Cluster a key can move to another node than its waiters' subscriptions are at. So there a
-- heartbeat begins with '@', that node's run_id and a space.
local function record_heartbeat(hash, id, heartbeat)
  local node, note = match(heartbeat, '^@(%S+) (.*)')
  if node then put_tombstone(hash, client_of(id) .. '.at', node, hash.now + ALIVE) end
  put(hash, {id = client_of(id), status = CLIENT, ends = hash.now + ALIVE, note = note or heartbeat,
             alive = true})
end

local function is_subscribed_elsewhere(hash, client)
  local node = get(hash, client.id .. '.at')
  return node and node.note ~= match(tostring(redis.pcall('INFO', 'server')), 'run_id:(%w+)')
end

-- The record of a claim's client, if that is alive. One that said it was subscribed, and is not,
-- has been killed. One that is frozen or powered off looks subscribed, but sends no heartbeat.
local function live_client(hash, id)
  local client = get(hash, client_of(id))
  if not client or client.ends <= hash.now then return false end
  if client.alive == nil then
    local sharded, subscribed, channel = decode_heartbeat(client.note)
    client.alive = not subscribed
      --@is_subscribed
      or redis.pcall('PUBSUB', sharded and 'SHARDNUMSUB' or 'NUMSUB', channel)[2] ~= 0
      or (sharded and is_subscribed_elsewhere(hash, client))
  end
  return client.alive and client
end

-- If the ACL denies the message, the waiter finds out at its next heartbeat.
local function notify(client, message)
  local sharded, _, channel = decode_heartbeat(client.note)
  redis.pcall(sharded and 'SPUBLISH' or 'PUBLISH', channel, message)
end

-- Offers the lock to as many from the head as fit. An offer lasts as long as its client's
-- heartbeat, so however many clients are frozen, their offers all end within ALIVE.
local function make_offers(hash, caller)
  local state, enough = hash.state, hash.queue.length - MOST_OFFERS
  while hash.queue.length > 0 and state.writers == 0 and not (hash.window and hash.window.used) do
    if hash.queue.length <= enough then
      hash.unfinished = true
      break
    end
    local waiter = get(hash, hash.queue.head)
    local client = live_client(hash, waiter.id)
    if not client then
      remove_claim(hash, waiter)
    elseif admissible(state, waiter) then
      unlink(hash, waiter)
      enter(state, waiter)
      --@provisional
      if waiter.id ~= caller and takes_grant(waiter) and may_grant_provisionally(hash) then
        notify(client, grant_provisionally(hash, waiter, client.ends))
      else
        waiter.status = OFFER
        set_lease(state, waiter, client.ends)
        if waiter.id ~= caller then notify(client, waiter.id) end
      end
      put(hash, waiter)
    else
      break
    end
  end
end

-- The offer that alone fills the lock, if there is one.
local function sole_offer(hash)
  local newest = newest_inside(hash)
  return newest and newest.status == OFFER and occupancy(hash.state) == newest.permits and newest
end

-- Another claim of the same client that is next in line, or ''. The client can tell whether it is
-- a stray: see strays.lua.
local function sibling_ahead(hash, id)
  local own, head = client_of(id), hash.queue.head
  local newest = client_of(hash.state.newest) == own and newest_inside(hash)
  if newest and (newest.status == OFFER or is_provisional(newest)) then return newest.id end
  return head ~= id and client_of(head) == own and head or ''
end

-- Sends a claim that is inside back to its place in the queue.
local function requeue(hash, claim)
  count(hash.state, claim, -1)
  enqueue(hash, claim)
end

-- How soon the lock may come free for a waiter, with no release to announce it.
local function next_chance(hash)
  if hash.unfinished then return 0 end
  local delay = occupancy(hash.state) > 0 and hash.state.due - hash.now or ALIVE
  if hash.window and hash.window.used then
    -- A little late: the release that closes the window usually comes first, and saves a request.
    delay = math.min(delay, hash.window.ends - hash.now + 1000)
  end
  return math.max(delay, 0)
end

-- Tells the head of that chance, if it comes before the head's next heartbeat.
local function warn_head(hash)
  local head, window = hash.queue.head, hash.window
  if not next(hash.changed) or next_chance(hash) >= HEARTBEAT then return end
  -- Skip the message in a barging window, unless the head is new. It is about to ask, as its offer
  -- was just taken back, or it has asked, and the reply gave it this delay.
  if window and window.used and (window.just_used or decode_queue(hash.stored.queue).head == head) then
    return
  end
  local client = get(hash, client_of(head))
  if client then notify(client, format('%s %d', head, next_chance(hash))) end
end

-- The last step of every script that may have changed who is next.
local function commit(hash, caller, even_if_full)
  if hash.queue.length == 0 then
    if hash.window then hash.window.used = false end
  elseif hash.queue.head ~= caller then
    warn_head(hash)
  end
  save(hash, even_if_full)
end

-- The reply for a claim that gives up: what was in its way, for an error message.
local function busy_reply(hash)
  local holder = newest_inside(hash)
  if occupancy(hash.state) > 0 and not holder then
    scan(hash, '0', function(id, text)
      holder = peek_record(text) == HOLDER and get(hash, id, text)
      return holder
    end)
  end
  local held_for = holder and holder.status == HOLDER and hash.now - holder.since or 0
  return {'busy', hash.now, holder and holder.terms or '', held_for, hash.queue.length}
end
