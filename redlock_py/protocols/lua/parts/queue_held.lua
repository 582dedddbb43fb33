-- What a fenced write needs of the native format.
--#include parts/read
local now = server_time()
--#include parts/hash

local function held(name, id, token)
  return pcall(open, name, id) and stands(records[id], token)
end

-- These two are for the hash that held() has just opened.
local function last_seq(id)
  local mark = get('~' .. id)
  return mark and tonumber(mark.note) or 0
end

local function record_floor(id, floor)
  put({id = '~' .. id, status = TOMBSTONE, ends = now + LATEST,
       note = format('%d', math.max(floor, last_seq(id)))})
  save()
end
