-- Ending the leases, offers and other records whose time is up.
--#include lib/hash

-- Ends a record without its client's doing. A late copy of a hold's acquire must not bring the
-- hold back, but a new request may, as its client may never have heard of the grant.
local function revoke(hash, record)
  remove(hash, record)
  if record.status == HOLDER and is_acquired(record) then
    local seq = format('%d', math.max(record.seq, last_void(hash, record.id)))
    --@expiry_tombstone
    turn_away(hash, VOID .. record.id, seq, math.min(hash.now, record.ends) + LATEST)
  end
end

local SWEEP = 'sweep'  -- while one is under way: the time of its last page
local LONGEST_BREAK = 500000

-- Whether the sweep that is being resumed has had a break, now or earlier. Leases that it has seen
-- may have ended since, and after a failover its cursor skips fields, as they are in a new order.
local function is_broken(hash)
  local mark = get(hash, SWEEP)
  return not mark or mark.note == 'broken' or math.abs(mark.ends - hash.now) > LONGEST_BREAK
end

-- Looks at every record, over as many scripts as that takes. The pause before the next sweep grows
-- with the number of holders, so the cost for each request stays flat.
local function sweep(hash)
  local now, state, resumed, inside = hash.now, hash.state, hash.sweep_cursor, 0
  local broken = resumed and is_broken(hash)
  if not resumed then state.due = now + LINGER end
  hash.sweep_cursor = scan(hash, resumed or '0', function(id, text)
    local status, ends = peek_record(text)
    if status == TOMBSTONE and hash.records[id] == nil then
      if ends <= now then remove(hash, {id = id}) end  -- there may be thousands, so it is not read
    elseif status and status ~= WAITER then
      local record = get(hash, id, text)  -- this script may have just rewritten or removed it
      if record and record.ends <= now then
        revoke(hash, record)
      elseif record and (status == HOLDER or status == OFFER) then
        state.due, inside = math.min(state.due, record.ends), inside + 1
      end
    end
  end)
  hash.next_sweep, hash.must_write = now + LINGER, true
  if hash.sweep_cursor then
    hash.unfinished = true
    return put_tombstone(hash, SWEEP, broken and 'broken' or '', now)
  end
  -- Another has to follow a broken sweep: at once if a lease that it saw has ended, and else soon.
  hash.unfinished = occupancy(state) > 0 and state.due + (broken and 0 or ALIVE) < now
  if not hash.unfinished then
    if broken then state.due = now end
    state.due = math.max(state.due, now + (resumed and math.min(occupancy(state), 20000) or inside) * 50)
  end
end

-- The claim that entered last, if it is still inside. It may have gone back to the queue.
local function newest_inside(hash)
  local newest = occupancy(hash.state) > 0 and get(hash, hash.state.newest)
  return newest and (newest.status == HOLDER or newest.status == OFFER) and newest
end

-- open(), without what has expired. It sweeps when a lease may have ended, and once a minute.
local function open_current(key, now, id, fields)
  local hash = open(key, now, id, fields or read_fields(key, id))
  -- Reading it shows whether the clock has gone back. And a sole holder needs no sweep to be found.
  local newest = newest_inside(hash)
  if newest and newest.status == OFFER and newest.ticket > now then
    -- The offer may return to the queue, and new tickets, which exceed the token, must come after it.
    hash.state.token = math.max(hash.state.token, newest.ticket)
  end
  if newest and newest.ends <= now then revoke(hash, newest) end
  if now >= hash.next_sweep or (now >= hash.state.due and occupancy(hash.state) > 0) then
    sweep(hash)
  end
  local own = get(hash, id)
  if own and own.status ~= WAITER and own.ends <= now then revoke(hash, own) end
  return hash
end
