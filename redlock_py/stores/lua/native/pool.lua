-- Acquire one permit of a semaphore, and with it the first of the caller's items that is free.
--
-- KEYS   the name's hash
-- ARGV   as in native/acquire, with the number of items as the limit; then their digests, with
--        spaces between them; then each item, as it is to be shown
-- Reply  as that of native/acquire, and after a grant's token its item
--#include lib/acquire
--#include lib/pool

local asked, digests, FIRST_ITEM = read_request(), ARGV[9], 10
local hash = open_current(KEYS[1], server_time(), asked.id)
if is_late(hash, asked) then return {'late'} end
local terms, claim = asked.terms, get(hash, asked.id)
local out, limit, list = items_out(hash)

-- An offer keeps room for its waiter, but no item, and a later caller with a longer list could
-- take the only one that suits. So one waiter leaves its list here, and later callers spare an item.
local WANTED = 'wanted'
local wanted_by, wanted = match(get(hash, WANTED) and get(hash, WANTED).note or '', '^(%S+) (.*)')
local rival = wanted_by and get(hash, wanted_by)
local rival_is_first = rival and (rival.status == WAITER or rival.status == OFFER)
  and (not claim or not earlier(claim, rival))
if rival_is_first and rival.status == OFFER and rival ~= claim then
  for digest in string.gmatch(wanted, '%S+') do
    if not out[digest] then
      out[digest], limit = true, limit + 1
      break
    end
  end
end

-- A hold whose item is not on the caller's list takes none of its room. So the limit that the queue
-- goes by is the number of items that are out, plus those of the caller's that are free.
local free, item, index = nil, nil, FIRST_ITEM
for digest in string.gmatch(digests, '%S+') do
  --@item_free
  if not out[digest] then free, item, limit = free or digest, item or ARGV[index], limit + 1 end
  index = index + 1
end
if not free and asked.heartbeat ~= '' and not rival_is_first then
  put_note(hash, WANTED, asked.id .. ' ' .. digests)
end

asked.terms = string.gsub(terms, '^s 1 %d+', 's 1 ' .. limit)
if claim and claim.status ~= HOLDER then
  claim.terms, claim.limit = asked.terms, limit
  -- Its offer was made under an older limit, for an item that it cannot use.
  if claim.status == OFFER and not free then requeue(hash, claim) end
end

function asked.on_grant(_, hold)
  hold.terms = terms .. item
  put_note(hash, ITEMS, list .. hold.id .. ' ' .. free .. ' ')
end

local reply = acquire(hash, asked)
if reply[1] == 'granted' then reply[3] = match(get(hash, asked.id).terms, '^.*\t(.*)') end
return reply
