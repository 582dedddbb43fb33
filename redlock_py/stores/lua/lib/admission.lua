-- All that tells the primitives apart. No other file looks at a claim's kind, which is 'l' for a
-- plain lock, 'r' for a reader and 's' for a semaphore's permits. Every other kind is exclusive and
-- strictly fair.

-- The room that a claim takes up, be it with a hold or an offer: writers, readers and permits.
local function room_for(kind, permits)
  if kind == 'r' then return 0, permits, 0 end
  if kind == 's' then return 0, 0, permits end
  return permits, 0, 0
end

-- The admission rule: whether a claim fits beside the writers, readers and permits that are inside.
local function fits(kind, permits, limit, writers, readers, taken)
  --@admission
  if kind == 'r' then return writers + taken == 0 end
  --@permits_fit
  if kind == 's' then return writers + readers == 0 and taken + permits <= limit + 0 end
  --@exclusive_fits
  return writers + readers + taken == 0
end

-- Whether a claim of this kind may pass others that allow it too, and be passed by them.
local function allows_barging(kind)
  return kind == 'l'
end

-- Whether it is a run of once() that has yet to begin.
local function is_reservation(kind)
  return kind == 'c'
end

-- Whether a user's text may follow its terms.
local function has_value(kind)
  return kind == 'e'
end
