-- The two steps by which a run of once() begins. A request can be read long after its sender has
-- gone, so the first only reserves the name, with a short lease. The second counts the run. It needs
-- that reservation, so it acts only for a caller that has lately been heard to answer.
--
-- KEYS   the name's hash
-- ARGV   as in native/acquire, for a single try. The kind in the terms is 'c' for the first step.
--        within        the window
--        retry_failed  1 if a run that fails or dies does not count
--        awaited       the token of a run whose end the caller has waited for, or 0
-- Reply  as that of native/acquire. 'busy' ends with the state of what is in the way ('reserved',
--        'running', 'done', 'failed' or 'dead'), and the token of its hold, or 0.
--        {'lapsed'} if the second step finds no reservation
--#include lib/acquire
--#include lib/left_behind
local ENDINGS = {[DONE] = 'done', [BEGUN] = 'dead', [FAILED] = 'failed'}

local asked, within, retry_failed = read_request(), ARGV[9] + 0, ARGV[10] == '1'
local hash = open_current(KEYS[1], server_time(), asked.id)

-- Whether a run that has ended so keeps this caller from running.
local function counts(ending)
  return ending == DONE or (ending ~= UNDONE and not retry_failed)
end

-- How the run ended that the caller has waited for, which may have outlasted its window.
local function ending_of(token)
  if token <= hash.state.floor + 0 then return UNDONE end  -- there is none, or it was forced
  local ending, last = match(get(hash, LAST_RUN) and get(hash, LAST_RUN).note or '', '(%d),(%d+)')
  return last and last + 0 >= token and ending + 0 or BEGUN
end

local function with_state(reply, state, hold)
  reply[#reply + 1] = state
  reply[#reply + 1] = hold and hold.token or 0
  return reply
end

local function reserve()
  local hold, window
  local function look_at(id, text)
    local record = get(hash, id, text)
    if not record or record.status ~= HOLDER then return end
    if record.ends <= hash.now then return revoke(hash, record) end  -- before a sweep has come to it
    if is_left_by(RAN, record) then window = record else hold = record end
  end
  if occupancy(hash.state) > 0 then
    scan(hash, '0', function(id, text) return peek_record(text) == HOLDER and look_at(id, text) end)
    -- The hash may be too large for that, if a lock of this name has a crowd of waiters.
    local newest = match(hash.state.newest, '[^.]+')
    look_at(newest)
    look_at(newest .. RAN)
  end
  local ending = not (hold or window) and ending_of(ARGV[11] + 0)
  if ending and counts(ending) then
    touch(hash.key)
    return with_state(busy_reply(hash), ENDINGS[ending])
  end
  -- The caller's own window is from a second step whose reply it never got.
  if window and not hold and (window.id == asked.id .. RAN or not counts(window.seq)) then
    asked.parent, asked.on_grant = window.id, function() remove(hash, window) end
  end
  asked.ttl = math.min(asked.ttl, ALIVE)
  local reply = acquire(hash, asked)
  if reply[1] ~= 'busy' then return reply end
  if window and not hold then return with_state(reply, ENDINGS[window.seq]) end
  -- An ordinary lock, held or offered, counts as a run that is under way.
  --@run_under_way
  return with_state(reply, hold and is_reservation(hold.kind) and 'reserved' or 'running', hold)
end

local function begin()
  local hold = get(hash, asked.id)
  if is_late(hash, asked) then return {'late'} end
  if not hold then return {'lapsed'} end
  if asked.seq > hold.seq then  -- else this is a second copy
    hold.seq, hold.terms, hold.since = asked.seq, asked.terms, hash.now
    give_full_lease(hash, hold, asked.ttl)
    hash.ended[hold.id] = true  -- for those who wait for the reservation to end
    take_back(hash, hold.id .. RAN)
    -- A run that is killed can tell nobody, so if it is to count, its window has to be there now.
    --@run_begun
    if not retry_failed then leave_behind(hash, hold, hold.id .. RAN, hash.now + within, BEGUN) end
  end
  put(hash, hold)  -- even if nothing has changed, so that a WAIT covers it
  commit(hash, hold.id)
  return {'granted', hold.token}
end

return (is_reservation(match(asked.terms, TERMS_PATTERN)) and reserve or begin)()
