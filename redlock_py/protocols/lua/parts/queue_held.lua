-- Whether a hold stands, for scripts that need to know nothing else.
--#include parts/read
local now = server_time()
--#include parts/hash

local function held(name, id)
  local hold = pcall(open, name, id) and records[id]
  return hold and hold.status == HOLDER and hold.ends > now
end
