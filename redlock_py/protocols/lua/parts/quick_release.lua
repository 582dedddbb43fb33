-- The usual cases, in a third of the time: the sole exclusive holder leaves, and either no offer
-- is due, or one to an exclusive waiter that is listening. It stores what the rest would.
local function quick_offer(idle, expires)
  local length, head, tail = match(fields[2], '(%d+) (%S+) (%S+)')
  local found = call('HMGET', name, head, '@' .. match(head, '^[^:]*'))
  local place, after = match(found[1], '^w 0( %d+ %d+ %S+ (%S+) [^rs] .*)')
  local ends, channel = match(found[2] or '', '^c (%d+) py(.*)')
  if not (place and ends) or ends - now < CHECK_IN or ends - expires > 0
      or redis.pcall('PUBSUB', 'NUMSUB', channel)[2] == 0 then
    return false
  end
  call('HDEL', name, id, '~' .. id, head == tail and 'queue' or id)
  local rest = head ~= tail and {'queue', format('%d %s %s', length - 1, after, tail)} or {}
  call('HSET', name, 'state', idle .. ' 1 0 0 ' .. ends .. ' ' .. head, head, 'o ' .. ends .. place,
       receipt, 'x ' .. expires .. ' ' .. id, unpack(rest))
  redis.pcall('PUBLISH', channel, head)
  return true
end

do
  local idle, granted, expires, holder =
    match(fields[1] or '', '^(1 %d+ (%d+) (%d+)) 1 0 0 %d+ (%S+)$')
  -- After a long lease the key's expiry has to be brought forward, which takes the long way.
  if holder == id and granted == token and fields[4] and not doubt
      and expires - granted <= LINGER + 2 * SLACK then
    now = fields[2] and server_time()
    if not now or now < tonumber(match(fields[3] or '', '^(%d+) 1 ') or 0) then  -- a kept turn
      call('HDEL', name, id, '~' .. id)
      call('HSET', name, 'state', idle, receipt, 'x ' .. expires .. ' ' .. id)
      return 1
    elseif line == '0' and quick_offer(idle, expires) then
      return 1
    end
  end
end
