-- Whether anyone holds a lock in a foreign format.
--
-- KEYS   the lock's key
-- Reply  {'taken'} or {'free'}
--#include lib/foreign

return {taken(KEYS[1]) and 'taken' or 'free'}
