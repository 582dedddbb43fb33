-- Whether a hold stands, for scripts that need to know nothing else.
--#include parts/read
local now = server_time()
--#include parts/hash

local function held(name, id, token)
  return pcall(open, name, id) and stands(records[id], token)
end
