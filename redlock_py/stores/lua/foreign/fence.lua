-- Run a user's commands, only if a hold in a foreign format still stands. Never sent twice.
--
-- KEYS   the lock's key; the claim's tombstone. Then, on a server with slots, the commands' keys.
-- ARGV   the hold (see lib/holds), the commands (see lib/commands), and 1
-- Reply  as that of native/fence.lua
--#include lib/foreign
--#include lib/holds
--#include lib/commands

local key, tombstone, hold = KEYS[1], KEYS[2], read_hold(ARGV, 1, 1)
if not held(key, hold.id) then
  touch(key)
  return {'lost', 1}
end
--@late_pipeline
if hold.seq <= last_seq(tombstone) then return {'void'} end
-- A full server checks only this first write, so it refuses all of the commands or none.
supersede(tombstone, hold.floor)
return {'applied', run_commands(ARGV, 1 + WORDS_PER_HOLD)}
