-- Waiters that take nothing. They stay out of the queue, so they delay nobody. Each marks what it
-- waits for, and the script that brings that about publishes one message for all of them.
--
-- Their scripts have these arguments and replies in common.
-- ARGV   id, terms  as in native/acquire
--        ticket     what it waits for, as an earlier reply gave it, or 0
--        channel    's' or 'p' for a sharded or plain one, or '' for a single try
-- Reply  {'passed', ...}, with the first and last ticket whose wait is over too
--        {'watching', ticket, time to the next chance, the id of the hold that it waits for}
--        {'again', what to resume with} if there was too much to do before the answer was known
--#include lib/offers

-- For `inspect`, each client has one record, which names its watcher that asked last.
local function watcher_field(id)
  return '?' .. client_of(id)
end

local function finish(hash)
  make_offers(hash, NOBODY)
  commit(hash, NOBODY, true)
  if not next(hash.changed) then touch(hash.key) end
end

local function unwatch(hash, id)
  local record = get(hash, watcher_field(id))
  if record then remove(hash, record) end
  finish(hash)
end

-- `awaited` has the id of the hold whose end is news, and '' if a new hold is.
local function watch(hash, id, terms, channel, awaited)
  if channel ~= '' then
    for _, hold in ipairs(awaited) do put_tombstone(hash, AWAITED .. hold, '', hash.now + ALIVE) end
    local field = watcher_field(id)
    local record = get(hash, field)
    local since = record and record.ends > hash.now and match(record.note, '%d+') or format('%d', hash.now)
    put_tombstone(hash, field, since .. ' ' .. terms, hash.now + ALIVE)
    turn_away(hash, WATCH, channel, hash.now + ALIVE)  -- so that an idle key is not evicted
  end
  finish(hash)
end
