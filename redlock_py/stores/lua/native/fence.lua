-- Run a user's commands, only if every hold still stands. Never sent twice.
--
-- KEYS   a hash for each hold. Then, on a server with slots, the commands' keys.
-- ARGV   the holds (see lib/holds), the commands (see lib/commands), and the number of holds
-- Reply  {'applied', the commands' replies}
--        {'lost', the number of the first hold that does not stand}
--        {'void'} if a later request of one of the holds has voided this one
--#include lib/hash
--#include lib/holds
--#include lib/commands

local now, hashes, holds = server_time(), {}, tonumber(ARGV[#ARGV])
for n = 1, holds do
  local key, asked = KEYS[n], read_hold(ARGV, 1, n)
  local hash, hold = open_hold(key, now, asked.id, asked.token)
  if not hold then
    touch(key)
    --@write_refused
    return {'lost', n}
  end
  --@late_pipeline
  if asked.seq <= last_void(hash, asked.id) then return {'void'} end
  void_up_to(hash, asked.id, asked.floor)
  hashes[n] = hash
end

-- A full server checks only a script's first write. As that is one of these, it either refuses
-- the script before any command has run, or lets them all through.
for _, hash in ipairs(hashes) do save(hash) end
return {'applied', run_commands(ARGV, 1 + holds * WORDS_PER_HOLD)}
