-- Turn away the late copies of a claim's requests so far, in a foreign format.
--
-- KEYS   the claim's tombstone
-- ARGV   seq
-- Reply  1
--#include parts/tombstone

supersede(KEYS[1], tonumber(ARGV[1]))
return 1
