-- The usual case, in a third of the time: an exclusive claim on a free lock, for which nobody waits
-- or whose turn the caller keeps. It stores what the rest of the script would.
do
  local floor, token, expires = match(fields[1] or format('1 %d 0 0', now - 1),
                                      '^1 (%d+) (%d+) (%d+)$')
  local free = floor and not fields[4] and not fields[6] and match(terms, '^[^rs]')
  if free and fields[2] then
    local ends, client = match(fields[3] or '', '^(%d+) 1 (%S+)')
    free = free == 'l' and ends and now < tonumber(ends) and client == '@' .. match(id, '^[^:]*')
  end
  local ttl, seq = match(line, '(%d+) (%d+)')
  local needed = now + math.max(ttl, LINGER)
  local longer = free and needed > tonumber(expires)
  -- A key that lives on has to be swept now and then, or its receipts would pile up.
  local sweep_due = longer and fields[1] and now >= tonumber(fields[5] or 0)
  if free and now > tonumber(token) and not sweep_due then
    if longer then expires = format('%d', needed + SLACK) end
    local ends, since = format('%d', now + ttl), format('%d', now)
    call('HSET', name,
      'state', '1 ' .. floor .. ' ' .. since .. ' ' .. expires .. ' 1 0 0 ' .. ends .. ' ' .. id,
      id, 'h ' .. ends .. ' ' .. seq .. ' ' .. since .. ' ' .. since .. ' 1 ' .. terms)
    if longer then call('PEXPIRE', name, format('%d', (needed + SLACK - now) / 1000 + 1)) end
    return now
  end
end
