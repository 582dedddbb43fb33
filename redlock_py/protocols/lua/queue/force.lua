-- End a name's holds, and offer the lock on.
--
-- KEYS   the name's hash
-- ARGV   the last token that the operator saw; the time after which this is a late copy, and
--        spares the holds with later tokens
-- Reply  how many holds were ended
--#include parts/read
local now = server_time()
--#include parts/queue

open_current(KEYS[1], NOBODY)
local last, ended = now <= tonumber(ARGV[2]) and state.token or tonumber(ARGV[1]), 0
each_record(function(id, status)
  if status == HOLDER and get(id) and get(id).token <= last then
    revoke(get(id))
    ended = ended + 1
  end
end)
if ended > 0 then
  -- From now on, an absent hold with one of these tokens was lost, not released.
  state.floor, turn = format('%d', math.max(tonumber(state.floor), last)), nil
end
make_offers(NOBODY)
settle(NOBODY, true)
if ended == 0 then touch(key) end
return ended
