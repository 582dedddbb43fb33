-- Deletes the receipts and windows that have run out, from one page of a name's hash.
local function sweep(name)
  local page = call('HSCAN', name.key, name.cursor, 'COUNT', 50)
  local fields = page[2]
  for n = 1, #fields, 2 do
    local field, text = fields[n], fields[n + 1]
    local written_at = match(field, '^@') and match(text, '^%d+ (%d+)')
    local at = match(field, '^%d+$') and select(5, match(text, SUMMARY))
    if written_at and server_now - written_at > LATEST then
      call('HDEL', name.key, field)
    elseif at and at + field <= name.now then
      call('HDEL', name.key, field, field .. ':log')
    end
  end
  name.cursor, work = page[1], work + 5 * #fields
end
