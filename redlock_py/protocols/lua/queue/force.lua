-- End every hold of a name, and offer the lock on.
--
-- KEYS   the name's hash
-- Reply  how many holds were ended
--#include parts/read
local now = server_time()
--#include parts/queue

open_current(KEYS[1], NOBODY)
local ended = 0
each_record(function(id, status)
  if status == HOLDER and get(id) then
    remove(get(id))
    ended = ended + 1
  end
end)
-- From now on, an absent hold with one of these tokens was lost, not released.
state.floor, turn = format('%d', state.token), nil
make_offers(NOBODY)
settle(NOBODY, true)
return ended
