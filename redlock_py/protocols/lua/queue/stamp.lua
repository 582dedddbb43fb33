-- Quorum: mark a vote as part of a win, and give it the winner's token, which later grants here
-- will exceed.
--
-- KEYS   the name's hash
-- ARGV   id, seq, token
-- Reply  1 if the hold stands, else 0
local id, seq, token = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
--#include parts/read
local now = server_time()
--#include parts/leases

local hold = open_current(KEYS[1], id)
if not hold or hold.status ~= HOLDER or seq < hold.seq then return 0 end
hold.seq, hold.token, state.token = seq, token, math.max(state.token, token)
hold.terms = FAIR .. string.sub(hold.terms, 2)
put(hold)
save(true)
return 1
