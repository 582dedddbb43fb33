-- A waiter that takes nothing gives up.
--
-- KEYS   the hash that it watched
-- ARGV   id
-- Reply  {'released'}
--#include lib/watchers

unwatch(open_current(KEYS[1], server_time(), NOBODY), ARGV[1])
return {'released'}
