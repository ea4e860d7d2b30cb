-- Adds ids to a Bloom filter, and to its replacement if one is being built. Call it after the rows are committed.
--
-- KEYS[1]  the filter
-- KEYS[2]  its replacement, in the same Cluster slot
-- ARGV     1 to 1,000 ids
-- Returns  added
--          unfiltered  there is no filter, or it could not take the ids and was removed so that it hides no row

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

-- Sets the bits of ARGV[first…], a few hundred to a command: unpack fails near 8,000 values.
local function addIds(filter, first)
  local fields, length = {}, 0
  local function collect(offset)
    fields[length + 1], fields[length + 2], fields[length + 3], fields[length + 4] = 'SET', 'u1', offset, '1'
    length = length + 4
  end
  for index = first, #ARGV do
    anyBit(filter, ARGV[index], collect)
    if length >= 1000 or index == #ARGV then
      redis.call('BITFIELD', filter.key, unpack(fields, 1, length))
      length = 0
    end
  end
end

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

local function expectIds(first)
  if #ARGV < first or #ARGV >= first + 1000 then
    refuse('ids must number 1 to 1000')
  end
end

expectKeys(2, 2)
expectIds(1)

local function addTo(key)
  local filter = openFilter(key)
  -- A replacement that is still being allocated can be passed over: its builder has not begun to read rows.
  if not (filter and filter.allocated) then
    return false
  end
  -- The bitmap does not grow, but a full server would refuse BITFIELD as a first write. This one changes nothing.
  redis.pcall('RENAME', key, key)
  if not pcall(addIds, filter, 1) then
    redis.call('DEL', key)
    return false
  end
  return true
end

addTo(KEYS[2])
return addTo(KEYS[1]) and 'added' or 'unfiltered'

-- Generated from lua/src/bloom-add.lua of redis-breakwater (MIT).
