-- End a name's holds, and offer the lock on. Mends a hash that is damaged.
--
-- KEYS   the name's hash
-- ARGV   the last token that the operator saw; the time after which this is a late copy, and
--        spares the holds with later tokens; 's' or 'p' for sharded or plain channels, and then
--        what a client's channel has before its id
-- Reply  {'forced', how many holds were ended, or 1 if it was damaged}
--#include lib/offers
--#include lib/damage

local key, now, told = KEYS[1], server_time(), {}

-- A client that has held a lock for a while listens, and renews at once to see what has happened.
local function tell_holder(id)
  local client = match(id, '^[^:]*')
  if told[client] then return end
  told[client] = true
  redis.pcall(ARGV[3] == 's' and 'SPUBLISH' or 'PUBLISH', ARGV[4] .. client, 'forced ' .. key)
end

local fields = read_fields(key, NOBODY)
local readable, sound = pcall(function() return is_sound(open(key, now, NOBODY, fields)) end)
if not readable and match(tostring(sound), 'LOCKFORMAT') then error(sound) end
if not (readable and sound) then
  for _, id in ipairs(mend(key, now)) do tell_holder(id) end
  return {'forced', 1}
end

local hash, ended = open_current(key, now, NOBODY, fields), 0
local last = hash.now <= tonumber(ARGV[2]) and hash.state.token or tonumber(ARGV[1])
each_stored(hash, function(id, status)
  local hold = status == HOLDER and get(hash, id)
  if hold and hold.token <= last then
    revoke(hash, hold)
    tell_holder(id)
    ended = ended + 1
  end
end)
if ended > 0 then
  hash.state.floor = format('%d', math.max(tonumber(hash.state.floor), last))
  hash.window = false
end
make_offers(hash, NOBODY)
commit(hash, NOBODY, true)
if ended == 0 then touch(hash.key) end
return {'forced', ended}
