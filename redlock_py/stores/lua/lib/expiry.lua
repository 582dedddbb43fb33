-- Ending the leases, offers and other records whose time is up.
--#include lib/ledger

-- Ends a record without its client's doing. A late copy of a hold's acquire must not bring the
-- hold back, but a new request may, as its client may never have heard of the grant.
local function revoke(hash, record)
  remove(hash, record)
  if record.status == HOLDER and is_acquired(record) then
    local seq = format('%d', math.max(record.seq, last_void(hash, record.id)))
    turn_away(hash, VOID .. record.id, seq, math.min(hash.now, record.ends) + LATEST)
  end
end

-- Calls visit(id, status, ends) for every record, as it is stored.
local function each_stored(hash, visit)
  local fields = call('HGETALL', hash.key)
  for i = 1, #fields, 2 do
    local status, ends = peek_record(fields[i + 1])
    if status then visit(fields[i], status, ends) end
  end
end

-- Reads the whole hash. The pause before the next sweep grows with the number of holders, so the
-- cost for each request stays flat.
local function sweep(hash)
  local ledger = get(hash, LEDGER)
  if ledger and ledger.ends > hash.now then free_spent(hash) end  -- else the loop below is quicker
  local now, first, inside = hash.now, hash.now + LINGER, 0
  each_stored(hash, function(id, status, ends)
    if status == TOMBSTONE and ends <= now and hash.records[id] == nil then
      hash.records[id], hash.changed[id] = false, true  -- there may be thousands, so it is not read
    elseif status ~= WAITER and ends <= now then
      local record = get(hash, id)
      -- This script may have just rewritten or removed it.
      if record and record.ends <= now then revoke(hash, record) end
    elseif status == HOLDER or status == OFFER then
      first, inside = math.min(first, ends), inside + 1
    end
  end)
  hash.state.due = math.max(first, now + inside * 50)
  hash.next_sweep, hash.must_write = now + LINGER, true
end

-- open(), without what has expired. It sweeps when a lease may have ended, and once a minute.
local function open_current(key, now, id, fields)
  local hash = open(key, now, id, fields or read_fields(key, id))
  if now >= hash.next_sweep or (now >= hash.state.due and occupancy(hash.state) > 0) then
    sweep(hash)
  else
    free_spent(hash)
  end
  local own = get(hash, id)
  if own and own.status ~= WAITER and own.ends <= now then revoke(hash, own) end
  return hash
end
