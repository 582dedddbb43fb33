-- What a fenced write needs of the native format.
--#include parts/read
local now = server_time()
--#include parts/hash

local function held(name, id, token)
  return pcall(open, name, id) and stands(records[id], token)
end

-- These two are for the hash that held() has just opened.
local function last_seq(id)
  return records[id].seq
end

local function record_request(name, id, seq, depth)
  records[id].seq, records[id].depth = seq, depth
  put(records[id])
  save()
end
