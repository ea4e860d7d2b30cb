-- Reads the top of a ranking that rank-hot-keys keeps.
--
-- KEYS[1]  the ranking
-- ARGV[1]  how many members (optional, 10): up to 100,000
-- Returns  member and score, hottest first. The score is the count as it has decayed by now, or, in a ranking by
--          recency, the moment of the latest access in ms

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
local count = whole(optional(ARGV[1]) or 10, 'how many', 1, 100000)

local halfLife = storedHalfLife(KEYS[1]) or 0
local reply = redis.call('ZREVRANGEBYSCORE', KEYS[1], '+inf', 0, 'WITHSCORES', 'LIMIT', 0, count)
for index = 2, #reply, 2 do
  reply[index] = halfLife > 0 and string.format('%.7g', countOf(reply[index], halfLife)) or reply[index]
end
return reply

-- Generated from lua/src/top-hot-keys.lua of redis-breakwater (MIT).
