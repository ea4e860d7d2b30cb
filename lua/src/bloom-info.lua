-- Describes a Bloom filter.
--
-- KEYS[1]  the filter
-- Returns  nothing if there is no usable filter, otherwise names and values:
--          capacity, bits, hashes
--          age         ms since its build began
--          expires-in  ms
--          fill        the share of bits that are set, counted over the first megabyte

--@include args
--@include bloom
--@include clock

expectKeys(1, 1)
local filter = openFilter(KEYS[1])
if not (filter and filter.allocated) then
  return {}
end

local sampled = math.min(filter.bits, 2 ^ 23)
local fill = redis.call('BITCOUNT', KEYS[1], FILTER_HEADER, filterBytes(sampled) - 1) / sampled
-- stylua: ignore
return {
  'capacity', filter.capacity,
  'bits', filter.bits,
  'hashes', filter.hashes,
  'age', now() - filter.begunAt,
  'expires-in', redis.call('PTTL', KEYS[1]),
  'fill', string.format('%.6f', fill),
}
