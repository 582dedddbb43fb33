-- Show that a client is still waiting for several names, and find those that need its attention.
--
-- KEYS   a hash for each name
-- ARGV   where to wake the client (see record_heartbeat); then its first waiter's id for each name
-- Reply  {'heard', now, ...}, with two numbers for each waiter that should send an acquire before
--        the next heartbeat: the number of its key, and the delay
--#include lib/offers

local now, channel, client = server_time(), ARGV[1], client_of(ARGV[2])
--@heartbeat_pins
local pins = ARGV[#ARGV] == 'pin'
local record = encode_record({status = CLIENT, ends = now + ALIVE, note = channel})

-- The usual case, without the queue's code: another client's exclusive hold is in the way.
local function fast_heartbeat(key, id, fields)
  local state, queue, window, next_sweep, own = unpack(fields)
  if not own or peek_record(own) ~= WAITER or now >= (next_sweep or 0) + 0 then return end
  local _, believed_until = peek_record(call('HGET', key, client) or '')
  if not believed_until or believed_until > now + ALIVE then return end  -- the clock may have gone back
  local _, _, expires, inside = match(state, IDLE_PATTERN)
  local writers, _, _, due, holder = match(inside, INSIDE_PATTERN)
  local head = decode_queue(queue).head
  if writers ~= '1' or now >= due + 0 or expires + 0 < (pins and PINNED or now + ALIVE)
      or decode_window(window, now) or client_of(holder) == client
      or (head ~= id and client_of(head) == client) then
    return
  end
  call('HSET', key, client, record)
  return due - now
end

local function heartbeat(key, id)
  local fields = read_fields(key, id)
  --@fast_heartbeat
  local delay = not match(channel, '^@') and fast_heartbeat(key, id, fields)
  if delay or allowance <= 0 then return delay or 0 end
  local hash = open_current(key, now, id, fields)
  local waiter = get(hash, id)
  if not waiter or waiter.status ~= WAITER then return 0 end
  record_heartbeat(hash, id, channel)
  make_offers(hash, id)
  commit(hash, id)
  return (waiter.status ~= WAITER or sibling_ahead(hash, id) ~= '') and 0 or next_chance(hash)
end

local reply = {'heard', now}
for n, key in ipairs(KEYS) do
  local worked, delay = pcall(heartbeat, key, ARGV[n + 1])  -- the acquire will show an error
  if not worked or delay < HEARTBEAT then
    reply[#reply + 1] = n
    reply[#reply + 1] = worked and delay or 0
  end
end
return reply
