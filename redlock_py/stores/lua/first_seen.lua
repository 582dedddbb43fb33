-- Tells a client for how long others have seen what it sees of the primary's replicas, so that all
-- clients share one grace. A fact that no longer holds is forgotten.
--
-- KEYS   the hash of these facts
-- ARGV   two facts, each '' if there is none: about replicas that have left, and about mute ones
-- Reply  {'seen', for how long each has been seen}
--#include codec/layout
local KEPT_FOR = 8 * 86400 * 1000000  -- from one run of a weekly job until the next

local key, now = KEYS[1], server_time()
local reply = {'seen'}
for n, field in ipairs({'left', 'mute'}) do
  local since, fact = match(call('HGET', key, field) or '', '^(%d+) (.+)')
  since = fact == ARGV[n] and math.min(tonumber(since), now) or now
  -- A full server checks only the first write, and allows this one. It must not empty the hash
  -- needlessly, as a slot that is migrating would refuse to make it anew.
  call('HDEL', key, ARGV[n] == '' and field or '-')
  if ARGV[n] ~= '' then
    call('HSET', key, field, format('%d ', since) .. ARGV[n])
    expire_at(key, now + KEPT_FOR, now)
  end
  reply[n + 1] = now - since
end
return reply
