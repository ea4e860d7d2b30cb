-- Asks a Bloom filter whether ids may exist.
--
-- KEYS[1]  the filter
-- ARGV     1 to 1,000 ids
-- Returns  one word for each id:
--          absent      certainly not added
--          maybe
--          unfiltered  there is no usable filter, which also means maybe

--@include bloom
--@include ids

expectKeys(1, 1)
expectIds(1)

local filter = openFilter(KEYS[1])
local function isClear(offset)
  return redis.call('GETBIT', KEYS[1], offset) == 0
end

local reply = {}
for index, id in ipairs(ARGV) do
  if filter and filter.allocated then
    reply[index] = anyBit(filter, id, isClear) and 'absent' or 'maybe'
  else
    reply[index] = 'unfiltered'
  end
end
return reply
