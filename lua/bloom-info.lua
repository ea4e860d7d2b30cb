-- Describes a Bloom filter.
--
-- KEYS[1]  the filter
-- Returns  nothing if there is no usable filter, otherwise names and values:
--          capacity, bits, hashes
--          age         ms since its build began
--          expires-in  ms
--          fill        the share of bits that are set, counted over the first megabyte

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

-- Some servers pass a large Lua number on as 1e+8, which commands reject.
local function digits(number)
  return string.format('%d', number)
end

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

-- The server's clock, read at most once a call and only when needed.
local microseconds
local function now()
  if not microseconds then
    local time = redis.pcall('TIME')
    if time.err then
      error('cannot read the clock; an ACL user needs +time: ' .. time.err, 0)
    end
    microseconds = time[1] * 1e6 + time[2]
  end
  return math.floor(microseconds / 1000)
end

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

-- Generated from lua/src/bloom-info.lua of redis-breakwater (MIT).
