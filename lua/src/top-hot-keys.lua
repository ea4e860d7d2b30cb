-- Reads the top of a ranking that rank-hot-keys keeps.
--
-- KEYS[1]  the ranking
-- ARGV[1]  how many members (optional, 10): up to 100,000
-- Returns  member and score, hottest first. The score is the count as it has decayed by now, or, in a ranking by
--          recency, the moment of the latest access in ms

--@include args
--@include ranking

expectKeys(1, 1)
local count = whole(optional(ARGV[1]) or 10, 'how many', 1, 100000)

local halfLife = storedHalfLife(KEYS[1]) or 0
local reply = redis.call('ZREVRANGEBYSCORE', KEYS[1], '+inf', 0, 'WITHSCORES', 'LIMIT', 0, count)
for index = 2, #reply, 2 do
  reply[index] = halfLife > 0 and string.format('%.7g', countOf(reply[index], halfLife)) or reply[index]
end
return reply
