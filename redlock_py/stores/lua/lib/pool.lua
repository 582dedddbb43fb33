-- Which hold has which item of a pool. One field lists them, as "FIELD DIGEST " for each, so that
-- they are found without a search through the waiters. Only a pool's acquire takes out the holds
-- that have ended, so a pair counts only while its field is a holder's.
--#include lib/hash
local ITEMS = 'items'

local function put_note(hash, field, text)
  put(hash, {id = field, status = 'i', ends = 0, note = text})
end

-- A transfer has moved a hold to another field.
local function move_item(hash, from, to)
  local items = get(hash, ITEMS)
  local at = items and string.find(' ' .. items.note, ' ' .. from .. ' ', 1, true)
  if not at then return end
  local before, after = string.sub(items.note, 1, at - 1), string.sub(items.note, at + #from)
  put_note(hash, ITEMS, before .. to .. after)
end

-- The items that are out: the set of their digests, their number, and the list with only those.
local function items_out(hash)
  local fields, items, out, lines, list = {}, {}, {}, {}, get(hash, ITEMS)
  for field, item in string.gmatch(list and list.note or '', '(%S+) (%S+) ') do
    fields[#fields + 1], items[field] = field, item
  end
  -- They are read together and not decoded, as there may be a thousand.
  for first = 1, #fields, 1000 do
    local texts = call('HMGET', hash.key, unpack(fields, first, math.min(first + 999, #fields)))
    for n, text in ipairs(texts) do
      local field, status = fields[first + n - 1], text and peek_record(text)
      if hash.changed[field] then status = get(hash, field) and get(hash, field).status end
      if status == HOLDER then
        out[items[field]], lines[#lines + 1] = true, field .. ' ' .. items[field] .. ' '
      end
    end
  end
  return out, #lines, table.concat(lines)
end
