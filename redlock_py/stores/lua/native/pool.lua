-- Acquire one permit of a semaphore, and with it the first of the caller's items that is free.
--
-- KEYS   the name's hash
-- ARGV   as in native/acquire, with the number of items as the limit; then the items, with spaces
--        between them. A number has # before it, which does not make it another item.
-- Reply  as that of native/acquire, and after a grant's token its item
--#include lib/acquire
--#include lib/pool

local asked = read_request()
local hash = open_current(KEYS[1], server_time(), asked.id)
if is_late(hash, asked) then return {'late'} end

-- A hold whose item is not on the caller's list takes none of its room. So the limit that the queue
-- goes by is the number of items that are out, plus those of the caller's that are free.
local out, limit, list = items_out(hash)
local free, free_word
for word, item in string.gmatch(ARGV[9], '(#?(%S+))') do
  --@item_free
  if not out[item] then free, free_word, limit = free or item, free_word or word, limit + 1 end
end

local terms, claim = asked.terms, get(hash, asked.id)
asked.terms = string.gsub(terms, '^s 1 %d+', 's 1 ' .. limit)
if claim and claim.status ~= HOLDER then
  claim.terms, claim.limit = asked.terms, limit
  -- Its offer was made under an older limit, for an item that it cannot use.
  if claim.status == OFFER and not free then requeue(hash, claim) end
end

function asked.on_grant(_, hold)
  hold.terms = terms .. free_word
  put_items(hash, list .. hold.id .. ' ' .. free .. ' ')
end

local reply = acquire(hash, asked)
if reply[1] == 'granted' then reply[3] = match(get(hash, asked.id).terms, '[^\t]*$') end
return reply
