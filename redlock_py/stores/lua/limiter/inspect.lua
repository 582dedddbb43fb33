-- What a rate limiter has spent, and who has a place. Changes nothing.
--
-- KEYS   the name's hash
-- ARGV   the cursor to go on from, or nothing
-- Reply  as that of native/inspect, with a holder for each window that has permits out, and one with
--        none if the name is only paused. {{'format 1'}} for such a key.
--#include limiter/places

local key, found = KEYS[1], {}
local stored = call('HMGET', key, 'state', 'places')
local name = open_name(key, stored[1])
if not name then return {{'format 1'}} end

local page = call('HSCAN', key, ARGV[1] or '0', 'COUNT', 50)
local limit_seen = 0
for n = 1, #page[2], 2 do
  local field, summary = page[2][n], page[2][n + 1]
  if match(field, '^%d+$') then
    local window = open_window(name, field, summary)
    limit_seen = match(summary, '^%d+') + 0
    if window.spent > 0 then
      local terms = format('t %d %d 0 - %d per %.10g s', window.spent, limit_seen, limit_seen, window.per / 1e6)
      found[#found + 1] = {'holder', terms, server_now - name.now + window.at, 0, name.now - window.at,
                           max(window.at + window.per, name.paused_until) - name.now, 0}
    end
  end
end
if not found[1] and limit_seen > 0 and name.paused_until > name.now then
  found[1] = {'holder', format('t 0 %d 0 - paused', limit_seen), 0, 0, 0, name.paused_until - name.now, 0}
end
for _, place in ipairs(not ARGV[1] and open_places(name, stored[2]) or {}) do
  found[#found + 1] = {'waiter', format('t %d %d ', place.permits, place.limit) .. place.who,
                       place.ticket, server_now - place.ticket}
end
found[#found + 1] = page[1] ~= '0' and {'more', page[1]} or nil
return found
