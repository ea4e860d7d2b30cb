-- Adds a batch of access counts to a bounded ranking that decays with time.
--
-- KEYS[1]  the ranking
-- ARGV[1]  capacity (optional, 1000): up to 100,000
-- ARGV[2]  half-life ms (optional, 600000), or "recency" to rank by the latest access
-- ARGV[3…] member and count, for up to 1,000 members
-- Returns  ranked, the number of members in the ranking

-- A string, because Redis 6.2 loses the message of an error that is raised as a table.
local function refuse(message)
  error(message, 0)
end

-- An empty argument counts as left out, so that a later one can still be given.
local function optional(raw)
  return raw ~= '' and raw or nil
end

local function text(raw, name)
  return optional(raw) or refuse(name .. ' is required')
end

-- The cap, about 31 years in milliseconds, keeps every moment inside a header field.
local function whole(raw, name, least, most)
  local number = tonumber(raw or '')
  most = most or 1e12
  if not (number and number >= least and number <= most and number % 1 == 0) then
    refuse(string.format('%s must be a whole number from %.0f to %.0f', name, least, most))
  end
  return number
end

local function expectKeys(least, most)
  if #KEYS < least or #KEYS > most then
    refuse('KEYS must hold ' .. (least == most and least or least .. ' to ' .. most) .. ' key(s), not ' .. #KEYS)
  end
end

-- The server's clock, read at most once a call and only when needed.
local microseconds, milliseconds
local function now()
  if not microseconds then
    local time = redis.pcall('TIME')
    if time.err then
      error('cannot read the clock; an ACL user needs +time: ' .. time.err, 0)
    end
    microseconds = time[1] * 1e6 + time[2]
    milliseconds = math.floor(microseconds / 1000)
  end
  return milliseconds
end

-- A number in [0, 1) from a text and the clock. math.random repeats itself on every call or every fresh server.
local clockText
local function chance(salt)
  clockText = clockText or now() and string.format('%d', microseconds)
  return tonumber(string.sub(redis.sha1hex(clockText .. salt), 1, 8), 16) / 2 ^ 32
end

-- Some servers pass a large Lua number on as 1e+8, which commands reject.
local function digits(number)
  return string.format('%d', number)
end

-- A member's score is the moment, in ms, at which its decaying count falls to 1. So scores never have to be rewritten
-- as time passes, and cannot overflow. With a half-life of 0 the score is simply the latest access.
-- One reserved member sorts below all others and holds the half-life, negated.
local SETTINGS = '\0half-life'

local function storedHalfLife(ranking)
  local score = redis.call('ZSCORE', ranking, SETTINGS)
  return score and -1 - score
end

local function countOf(score, halfLife)
  return 2 ^ ((score - now()) / halfLife)
end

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

-- Generated from lua/src/rank-hot-keys.lua of redis-breakwater (MIT).
