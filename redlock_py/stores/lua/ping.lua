-- Fails if the server would refuse a new lock: it is full, is a replica, or lacks its replicas.
--
-- KEYS   any key that is not in use
-- Reply  {'writable'}
redis.call('HSET', KEYS[1], 'ping', '')
redis.call('HDEL', KEYS[1], 'ping')
return {'writable'}
