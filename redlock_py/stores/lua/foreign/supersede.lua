-- Turn away the late copies of a claim's requests so far, in a foreign format.
--
-- KEYS   the claim's tombstone
-- ARGV   seq
-- Reply  {'superseded'}
--#include lib/foreign

supersede(KEYS[1], tonumber(ARGV[1]))
return {'superseded'}
