-- Quorum: give a hold the token that its client chose, so that later grants here exceed it.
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
put(hold)
save(true)
return 1
