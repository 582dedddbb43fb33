-- The holds that a renewal or a fenced write is about.
local WORDS_PER_HOLD = 6

-- The nth of the holds that begin at words[at]: id, token, ttl, seq, depth and floor. The hold's
-- requests up to `floor` are void from now on.
local function read_hold(words, at, n)
  local i = at + (n - 1) * WORDS_PER_HOLD
  return {id = words[i], token = tonumber(words[i + 1]), ttl = tonumber(words[i + 2]),
          seq = tonumber(words[i + 3]), depth = words[i + 4], floor = tonumber(words[i + 5])}
end
