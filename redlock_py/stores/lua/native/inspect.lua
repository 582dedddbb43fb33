-- List the live holders and waiters. Changes nothing. One who has an offer is still a waiter.
--
-- KEYS   the name's hash
-- ARGV   the cursor to go on from, or nothing
-- Reply  in no order: {'holder', terms, token, depth, time held, lease left, seq} for each holder,
--        {'waiter', terms, ticket, time waited} for each waiter, and the same with 'watcher' for
--        each client that has waiters which take nothing. A lease that was left behind has depth 0.
--        A run's window is left out while the run has its hold.
--        {'more', cursor} comes last if there are more, among which some may be repeated.
--#include lib/offers

local now = server_time()
local hash, found = open(KEYS[1], now, NOBODY, read_fields(KEYS[1], NOBODY)), {}
local rest = scan(hash, ARGV[1] or '0', function(id, text)
  local status, ends = peek_record(text)
  if status == HOLDER and get(hash, id, text).ends > now then
    local r = get(hash, id)
    local depth = is_provisional(r) and 1 or tonumber(r.depth)
    if is_left_by(RAN, r) or is_left_by(DETACHED, r) then depth = 0 end
    local run = is_left_by(RAN, r) and get(hash, string.sub(id, 1, -#RAN - 1))
    if not (run and run.status == HOLDER and run.ends > now) then
      found[#found + 1] = {'holder', r.terms, r.token, depth, now - r.since, r.ends - now, r.seq}
    end
  elseif status and match(id, '^%?') and ends > now and ends <= now + ALIVE then
    local since, terms = match(get(hash, id, text).note, '(%d+) (.*)')
    found[#found + 1] = {'watcher', terms, since + 0, now - since}
  elseif (status == OFFER and ends > now) or (status == WAITER and live_client(hash, id)) then
    local r = get(hash, id, text)
    found[#found + 1] = {'waiter', r.terms, r.ticket, now - r.ticket}
  end
end)
found[#found + 1] = rest and {'more', rest} or nil
return found
