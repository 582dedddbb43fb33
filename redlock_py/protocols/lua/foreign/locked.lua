-- Whether anyone holds a lock in a foreign format.
--
-- KEYS   the lock's key
-- Reply  1 or 0
--#include $FORMAT

return taken(KEYS[1]) and 1 or 0
