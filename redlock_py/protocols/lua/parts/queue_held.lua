-- Whether a hold stands, for scripts that need to know nothing else.
--#include parts/hash

local function held(name, id)
  local hold = pcall(open, name, id) and records[id]
  return hold and hold.status == HOLDER and hold.ends > now
end
