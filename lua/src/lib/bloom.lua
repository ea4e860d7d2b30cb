--@include digits

-- A filter is one string, so that eviction takes all of it or none: a header of 96 bytes, then the bitmap.
-- The header: magic and version (4), hashes (2), bits (10), capacity (10), begun at (13), the builder's token (30),
-- batches loaded (10), and spaces.
local FILTER_MAGIC, FILTER_HEADER = '\0bf1', 96

local function filterBytes(bits)
  return FILTER_HEADER + math.ceil(bits / 8)
end

-- Returns nothing for a key that is missing, of another type or of an unknown version.
local function openFilter(key)
  local header = redis.pcall('GETRANGE', key, 0, FILTER_HEADER - 1)
  if type(header) ~= 'string' or #header < FILTER_HEADER or string.sub(header, 1, 4) ~= FILTER_MAGIC then
    return nil
  end
  local bits = tonumber(string.sub(header, 7, 16))
  return {
    key = key,
    hashes = tonumber(string.sub(header, 5, 6)),
    bits = bits,
    capacity = tonumber(string.sub(header, 17, 26)),
    begunAt = tonumber(string.sub(header, 27, 39)),
    token = string.sub(header, 40, 69),
    batches = tonumber(string.sub(header, 70, 79)),
    allocated = redis.call('STRLEN', key) >= filterBytes(bits),
  }
end

-- Calls visit(offset) for each of an id's bits until it returns true. Double hashing; the step grows so that it cannot
-- stay a multiple of the size.
local function anyBit(filter, id, visit)
  local hash, bits = redis.sha1hex(id), filter.bits
  local at, step = tonumber(string.sub(hash, 1, 12), 16) % bits, tonumber(string.sub(hash, 13, 24), 16) % bits
  for round = 1, filter.hashes do
    if visit(digits(FILTER_HEADER * 8 + at)) then
      return true
    end
    at, step = (at + step) % bits, step + round
  end
  return false
end
