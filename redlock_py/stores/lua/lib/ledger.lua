-- The permits that a rate limiter has given, and that have yet to come back.
--
-- All of them together are one holder, the ledger, so the admission rule counts them as it does a
-- semaphore's. Each grant has an entry, numbered by the permits that were given before it, and the
-- ledger's `seq` is the number of the oldest. So a request reads only the entries that have ended.
--#include lib/hash
local SPENT = 'spent'  -- the note in a claim's tombstone, by which a second copy spends nothing

local function entry_field(ledger, number)
  return format('+%d.%d', ledger.since, number)
end

-- Moves a hold that has just been granted into the ledger.
local function spend(hash, hold)
  local ledger = get(hash, LEDGER)
  if not ledger then
    ledger = new_claim(LEDGER, hold.terms)
    ledger.status, ledger.since, ledger.permits = HOLDER, hash.now, 0
  end
  local ends = math.max(hold.ends, ledger.ends)
  put_tombstone(hash, entry_field(ledger, ledger.seq + ledger.permits),
                format('%d %s', hold.permits, hold.id), ends)
  put_tombstone(hash, hold.id, SPENT, ends)
  ledger.terms, ledger.token, hash.state.newest = hold.terms, hold.token, LEDGER
  set_permits(ledger, ledger.permits + hold.permits)
  set_lease(hash.state, ledger, ends)
  put(hash, ledger)
  hash.next_free = hash.next_free or ends
end

local function free_spent(hash)
  local ledger = hash.state.permits > 0 and get(hash, LEDGER)
  if not ledger then return end
  local freed, entry = 0, get(hash, entry_field(ledger, ledger.seq))
  while entry and entry.ends <= hash.now do
    hash.unfinished = freed > 0 and allowance <= 0
    if hash.unfinished then break end
    local permits, id = match(entry.note, '(%d+) (%S+)')
    local tombstone = get(hash, id)
    if tombstone and tombstone.note == SPENT then remove(hash, tombstone) end
    remove(hash, entry)
    freed = freed + permits
    entry = get(hash, entry_field(ledger, ledger.seq + freed))
  end
  hash.next_free = entry and entry.ends or nil
  if freed == ledger.permits then
    remove(hash, ledger)
  elseif freed > 0 then
    hash.state.permits, ledger.seq = hash.state.permits - freed, ledger.seq + freed
    set_permits(ledger, ledger.permits - freed)
    put(hash, ledger)
  end
end
