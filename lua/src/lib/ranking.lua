--@include clock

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
