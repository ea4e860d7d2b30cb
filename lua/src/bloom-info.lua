-- Describes a Bloom filter.
--
-- KEYS     the filter, then its further parts if it is over 7 MB
-- Returns  nothing if there is no usable filter, otherwise names and values:
--          capacity, bits, hashes
--          age         ms since its build began
--          expires-in  ms
--          fill        the share of bits that are set, counted over the first megabyte

--@include args
--@include bloom
--@include clock

expectKeys(1, 100)
local filter = openFilter(1, 1)
if not (filter and filter.isWhole) then
  return {}
end

local sampled = math.min(filter.bits, 2 ^ 23)
local fill = redis.call('BITCOUNT', KEYS[1], FILTER_HEADER, partBytes(sampled, 1) - 1) / sampled
-- stylua: ignore
return {
  'capacity', filter.capacity,
  'bits', filter.bits,
  'hashes', filter.hashes,
  'age', now() - filter.begunAt,
  'expires-in', redis.call('PTTL', KEYS[1]),
  'fill', string.format('%.6f', fill),
}
