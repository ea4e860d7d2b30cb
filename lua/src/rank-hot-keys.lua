-- Adds a batch of access counts to a bounded ranking that decays with time.
--
-- KEYS[1]  the ranking
-- ARGV[1]  capacity (optional, 1000): up to 100,000
-- ARGV[2]  half-life ms (optional, 600000), or "recency" to rank by the latest access
-- ARGV[3…] member and count, for up to 1,000 members
-- Returns  ranked, the number of members in the ranking

--@include args
--@include chance
--@include digits
--@include ranking

expectKeys(1, 1)
local ranking = KEYS[1]
local capacity = whole(optional(ARGV[1]) or 1000, 'capacity', 1, 100000)
local halfLife = ARGV[2] == 'recency' and 0 or whole(optional(ARGV[2]) or 600000, 'half-life ms', 1)
if #ARGV > 2002 then
  refuse('counts must name at most 1000 members')
end
local counts = {}
for index = 3, #ARGV, 2 do
  counts[index] = tonumber(ARGV[index + 1] or '')
  if not (counts[index] and counts[index] > 0 and counts[index] <= 1e15) then
    refuse('count must be a number above 0 and up to 1e15')
  elseif ARGV[index] == SETTINGS then
    refuse('member must not be the reserved name of the half-life')
  end
end
local previous = storedHalfLife(ranking) or halfLife
if (previous == 0) ~= (halfLife == 0) then
  refuse('half-life ms cannot change a ranking between counts and recency')
end

local function place(member, score)
  return redis.call('ZADD', ranking, string.format('%.6f', score), member)
end

-- The clock is read before the first write, so that a user who may not read it leaves no key without a TTL.
now()
place(SETTINGS, -1 - halfLife)
if previous ~= halfLife then
  local members = redis.call('ZRANGE', ranking, 1, -1, 'WITHSCORES')
  for index = 1, #members, 2 do
    place(members[index], math.max(0, now() + (members[index + 1] - now()) * halfLife / previous))
  end
end
redis.call('ZREMRANGEBYRANK', ranking, 1, -1 - capacity)
local size = redis.call('ZCARD', ranking) - 1

local function scoreOf(count)
  if halfLife == 0 then
    return microseconds / 1000
  end
  return math.max(0, now() + halfLife * math.log(count) / math.log(2))
end

-- A newcomer to a full ranking takes over the coldest member's place and count, so it is not the next to go
-- (Space-Saving). It does so with a chance that falls as that count outgrows its own, so a flood of one-off ids
-- rarely gets in, while a key that keeps coming soon does.
local floor
local function admit(member, count)
  floor = floor or redis.call('ZRANGE', ranking, 1, 1, 'WITHSCORES')
  local inherited = halfLife > 0 and countOf(floor[2], halfLife) or 0
  if 4 * count >= inherited or chance(member) * inherited < 4 * count then
    redis.call('ZREM', ranking, floor[1])
    place(member, scoreOf(inherited + count))
    floor = nil
  end
end

for index = 3, #ARGV, 2 do
  local member, count = ARGV[index], counts[index]
  local score = redis.call('ZSCORE', ranking, member)
  if score or size < capacity then
    size = size + place(member, scoreOf(count + (score and halfLife > 0 and countOf(score, halfLife) or 0)))
    floor = nil
  else
    admit(member, count)
  end
end
redis.call('PEXPIRE', ranking, digits(math.max(86400000, 32 * halfLife)))
return { 'ranked', size }
