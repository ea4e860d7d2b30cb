-- Invalidates entries and locks them in the same step, whoever held them. A writer calls it before set-with-jitter, so
-- that its value is fenced like a load's and a late copy of the write cannot land.
--
-- KEYS     1 to 1,000 entries
-- ARGV[1]  nonce: any text that is unique to this call
-- ARGV[2]  lock ms
-- ARGV[3]  channel (optional): told of every key
-- Returns  two items for each key:
--          acquired, a token
--          error, the reason

--@include announce
--@include each-key
--@include entry
--@include token

local owner = ownerOf(text(ARGV[1], 'nonce'))
local lockMs = whole(ARGV[2], 'lock ms', 1)
local token = newToken(owner)
local lock, ttl = serialize({ kind = EMPTY, lock = HELD, lockedUntil = now() + lockMs, token = token }), digits(lockMs)

local reply = eachKey(function(key)
  -- Deleting first lets the write through on a full server.
  redis.call('DEL', key)
  redis.call('SET', key, lock, 'PX', ttl)
  return 'acquired', token
end)
announce(optional(ARGV[3]), 'changed', KEYS)
return reply
