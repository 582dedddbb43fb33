-- End a name's holds, and offer the lock on. Mends a hash that is damaged.
--
-- KEYS   the name's hash
-- ARGV   the last token that the operator saw; the time after which this is a late copy, and
--        spares the holds with later tokens; 's' or 'p' for sharded or plain channels, and then
--        what a client's channel has before its id; the cursor to go on from
-- Reply  {'forced', how many holds were ended or 1 if it was damaged, the last token that it ends,
--        the cursor of the rest or ''}
--#include lib/offers
--#include lib/damage
--#include lib/left_behind

local key, now, told = KEYS[1], server_time(), {}

-- A client that has held a lock for a while listens, and renews at once to see what has happened.
local function tell_holder(id)
  local client = match(id, '^[^:]*')
  if told[client] then return end
  told[client] = true
  redis.pcall(ARGV[3] == 's' and 'SPUBLISH' or 'PUBLISH', ARGV[4] .. client, 'forced ' .. key)
end

local function force(fields)
  if ARGV[5] == '0' and not is_sound(open(key, now, NOBODY, fields)) then return end
  local hash, ended = open_current(key, now, NOBODY, fields), 0
  local in_time = now <= ARGV[2] + 0 and ARGV[2] - now <= ALIVE  -- unless the clock has gone back
  local last = in_time and hash.state.token or ARGV[1] + 0
  local function end_hold(hold)
    --@force_scope
    if hold and hold.status == HOLDER and hold.token <= last then
      revoke(hash, hold)
      tell_holder(hold.id)
      ended = ended + 1
    end
  end
  -- The newest needs no search. If it is the window of a run, that run's hold goes with it, or its
  -- release could leave a new window between two pages.
  end_hold(newest_inside(hash))
  end_hold(get(hash, match(hash.state.newest, '[^.]+')))
  local rest = scan_holds(hash, ARGV[5], end_hold)
  if ended > 0 then
    hash.state.floor = format('%d', math.max(tonumber(hash.state.floor), last))
    hash.window = false
  end
  make_offers(hash, NOBODY)
  commit(hash, NOBODY, true)
  if ended == 0 then touch(hash.key) end
  return {'forced', ended, last, rest or ''}
end

local readable, reply = pcall(force, read_fields(key, NOBODY))
if readable and reply then return reply end
if not readable and match(tostring(reply), 'LOCKFORMAT') then error(reply) end
for _, id in ipairs(mend(key, now)) do tell_holder(id) end
return {'forced', 1, 0, ''}
