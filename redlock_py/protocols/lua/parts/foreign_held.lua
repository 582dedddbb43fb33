-- What a fenced write needs of a foreign format.
--#include parts/tombstone

local function record_request(key, id, seq, depth, tombstone)
  supersede(tombstone, seq)
  set_depth(key, id, depth)
end
