-- Leases that outlast their claim: the window of a run of once(), and a detached hold. Each has an
-- id of its own, so no late request of the claim can reach it.
--#include lib/pool

-- A window's `seq` says how its run has gone. One that is BEGUN and has no hold beside it is dead.
local DONE, BEGUN, FAILED, UNDONE = 0, 1, 2, 3
local LAST_RUN = 'ran'  -- for those who waited for a run: its ending, a comma and its token

-- The note of the tombstone that a transfer leaves in the field from which it has moved a hold.
local MOVED, MOVED_PATTERN = '%d >%s', '^(%d+) >(.+)'  -- when its lease was to end, its new field

local function note_move(hash, hold, field)
  put_tombstone(hash, hold.id, format(MOVED, hold.ends, field))
  move_item(hash, hold.id, field)
end

-- As scan(), for the holds. One that has moved since the first page is found by its tombstone.
local function scan_holds(hash, cursor, visit)
  local followed = {}
  return scan(hash, cursor, function(id, text)
    local status = peek_record(text)
    local moved = status == TOMBSTONE and cursor ~= '0' and string.find(text, ' >', 1, true)
    local record = (status == HOLDER or moved) and get(hash, id, text)
    while record and record.status == TOMBSTONE and not followed[record.id] do
      local _, field = match(record.note, MOVED_PATTERN)
      followed[record.id], record = true, field and get(hash, field)
    end
    return record and record.status == HOLDER and visit(record)
  end)
end

local function leave_behind(hash, hold, field, ends, seq)
  if ends <= hash.now then return end
  local kept = new_claim(field, hold.terms)
  kept.status, kept.token, kept.since, kept.seq = HOLDER, hold.token, hold.since, seq or 0
  enter(hash.state, kept)
  set_lease(hash.state, kept, ends)
  put(hash, kept)
end

local function take_back(hash, field)
  local kept = get(hash, field)
  if kept and kept.status == HOLDER then remove(hash, kept) end
end

-- The token with which a hold began. An adopted one has a new token, and this one after its terms.
local function first_token(hold)
  local cut = not has_value(hold.kind) and string.find(hold.terms, '\0', 1, true)
  return cut and tonumber(string.sub(hold.terms, cut + 1)) or hold.token
end
