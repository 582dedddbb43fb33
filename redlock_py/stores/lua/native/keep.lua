-- End a claim as native/release does, and settle what it leaves behind.
--
-- KEYS   the name's hash
-- ARGV   id, token, receipt and in doubt, as in native/release; then one of these pairs:
--          done, within      its run has succeeded, and counts until so long after it began
--          failed, within    its run has failed, and counts if it was given a window as it began
--          undo run, within  its run never began
--          detach, ttl       its lease lasts for so long from now, and can be adopted
--          undo detach, ttl  an earlier 'detach' failed, as far as its caller knows
--          undo adopt, id    the claim's adoption failed, so the hold of this id is detached again
-- Reply  as that of native/release
--#include lib/release
--#include lib/left_behind

local id, token, receipt, how = ARGV[1], ARGV[2] + 0, ARGV[3], ARGV[5]
local hash = open_current(KEYS[1], server_time(), id)
local hold, released = end_claim(hash, id, token, receipt, ARGV[4] == '1')
local ending = ({done = DONE, failed = FAILED, ['undo run'] = UNDONE})[how]

local function end_run()
  local window = get(hash, id .. RAN)
  if ending == UNDONE then
    --@run_undone
    take_back(hash, id .. RAN)
  elseif window then  -- also if the lease has run out: the run was not dead after all
    window.seq = ending
    put(hash, window)
  --@run_done
  elseif ending == DONE and released then
    --@window
    leave_behind(hash, hold, id .. RAN, hold.since + ARGV[6], DONE)
  end
  local run = hold or window
  if run then put_tombstone(hash, LAST_RUN, format('%d,%d', ending, run.token)) end
end

if ending then
  end_run()
elseif how == 'detach' and released then
  --@transfer
  leave_behind(hash, hold, id .. DETACHED, hash.now + ARGV[6])
  note_move(hash, hold, id .. DETACHED)
elseif how == 'undo detach' then
  take_back(hash, id .. DETACHED)
--@undo_adopt
elseif how == 'undo adopt' and hold then
  local tombstone = get(hash, ARGV[6] .. DETACHED)
  if tombstone and tombstone.status == TOMBSTONE then
    leave_behind(hash, hold, tombstone.id, match(tombstone.note, '%d+') + 0)
    note_move(hash, hold, tombstone.id)
  end
end
return finish_release(hash, id, token, receipt, hold)
