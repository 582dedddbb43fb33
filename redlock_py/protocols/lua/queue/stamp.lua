-- Quorum: mark a vote as part of a win, and give it the winner's token, which later grants here
-- will exceed.
--
-- KEYS   the name's hash
-- ARGV   id, token
-- Reply  1 if the hold stands, else 0
local id, token = ARGV[1], tonumber(ARGV[2])
--#include parts/read
local now = server_time()
--#include parts/leases

local hold = open_current(KEYS[1], id)
if not hold or hold.status ~= HOLDER then return 0 end
hold.token, state.token = token, math.max(state.token, token)
hold.terms = FAIR .. string.sub(hold.terms, 2)
put(hold)
save(true)
return 1
