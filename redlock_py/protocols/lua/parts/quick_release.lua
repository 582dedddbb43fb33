-- The usual case, in a third of the time: the sole exclusive holder leaves, and no offer is due.
do
  local idle, granted, expires, holder =
    match(fields[1] or '', '^(1 %d+ (%d+) (%d+)) 1 0 0 %d+ (%S+)$')
  -- After a long lease the key's expiry has to be brought forward, which takes the long way.
  local simple = holder == id and granted == token and fields[4] and not doubt
    and expires - granted <= LINGER + 2 * SLACK
  if simple and fields[2] then
    local turn_ends = match(fields[3] or '', '^(%d+) 1 ')
    simple = turn_ends and server_time() < tonumber(turn_ends)
  end
  if simple then
    call('HDEL', name, id)
    call('HSET', name, 'state', idle)
    return 1
  end
end
