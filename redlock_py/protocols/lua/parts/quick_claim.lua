-- The usual end of a wait, while the lock stands idle for it: the sole offer is taken up, with a
-- lease too long for the next waiter to need warning. It stores what the rest of the script would.
do
  local floor, token, expires, newest =
    match(fields[1] or '', '^1 (%d+) (%d+) (%d+) 1 0 0 %d+ (%S+)$')
  local ends, old_seq = match(newest == id and fields[4] or '', '^o (%d+) (%d+)')
  if ends and now < tonumber(ends) and now > tonumber(token) then
    local ttl, seq, inbox = match(line, '(%d+) (%d+) %d+ %S+ (.+)')
    if ttl and tonumber(seq) >= tonumber(old_seq) and tonumber(ttl) > 2 * CHECK_IN
        and now + math.max(ttl, LINGER) <= tonumber(expires) then
      local client, since = '@' .. match(id, '^[^:]*'), format('%d', now)
      local turn_ends = match(terms, '^l') and now + RETURN_WITHIN or 0
      ends = format('%d', now + ttl)
      call('HSET', name,
        'state', '1 ' .. floor .. ' ' .. since .. ' ' .. expires .. ' 1 0 0 ' .. ends .. ' ' .. id,
        id, 'h ' .. ends .. ' ' .. seq .. ' ' .. since .. ' ' .. since .. ' 1 ' .. terms,
        client, format('c %d ', now + ALIVE) .. inbox,
        'turn', format('%d 0 ', turn_ends) .. client)
      return now
    end
  end
end
