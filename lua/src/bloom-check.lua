-- Asks a Bloom filter whether ids may exist.
--
-- KEYS     the filter, then its further parts if it is over 7 MB
-- ARGV     1 to 1,000 ids
-- Returns  one word for each id:
--          absent      certainly not added
--          maybe
--          unfiltered  there is no usable filter, which also means maybe

--@include bloom
--@include ids

expectKeys(1, 100)
expectIds(1)

local filter = openFilter(1, 1)
local function isClear(key, offset)
  return redis.call('GETBIT', key, offset) == 0
end

local reply = {}
for index, id in ipairs(ARGV) do
  if filter and filter.isWhole then
    reply[index] = anyBit(filter, id, isClear) and 'absent' or 'maybe'
  else
    reply[index] = 'unfiltered'
  end
end
return reply
