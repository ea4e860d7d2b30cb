--@include args

-- What each key holds as the call begins, or false for a single key: from two keys on, one MGET is cheaper than a GET
-- for each. It gives false for a key that is missing, and also for one of another type.
expectKeys(1, 1000)
local snapshot = #KEYS > 1 and redis.call('MGET', unpack(KEYS))
