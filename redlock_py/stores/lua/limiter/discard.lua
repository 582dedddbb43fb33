-- Deletes a rate limiter whose key cannot be cleared in place: it is damaged, or in format 1.
--
-- KEYS   the name's hash
-- Reply  {'discarded'}
redis.call('PEXPIRE', KEYS[1], 0)
return {'discarded'}
