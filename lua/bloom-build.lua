-- Builds a Bloom filter's replacement in steps, one builder at a time, and swaps it in.
--
-- KEYS[1]  the filter
-- KEYS[2]  its replacement, in the same Cluster slot
-- ARGV[1]  step, followed by that step's arguments:
--          begin   nonce, lease ms, capacity, error rate   repeat while it answers growing; only then read the rows
--          load    token, lease ms, batch, up to 1,000 ids batches count from 1. With no ids it only renews the lease
--          commit  token, max age ms, batches              the filter expires this long after begin
--          abort   token
-- Returns  begin:   growing or begun, and the token; or busy if another builder is at work
--          others:  loaded, committed or aborted; or lost if the replacement, or a batch of it, is gone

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

-- A token joins the caller's nonce to the moment of the grant. A repeated call finds its own grant by the first half;
-- a late copy is granted a different second half, so it cannot revive a token that was revoked.
local function ownerOf(nonce)
  return string.sub(redis.sha1hex(nonce), 1, 16)
end

local function newToken(owner)
  now()
  return string.format('%s%014x', owner, microseconds)
end

local function isOwner(owner, token)
  return string.sub(token, 1, 16) == owner
end

expectKeys(2, 2)
local replacement = openFilter(KEYS[2])
local steps = {}

function steps.begin()
  local owner = ownerOf(text(ARGV[2], 'nonce'))
  local leaseMs = whole(ARGV[3], 'lease ms', 1)
  local capacity = whole(ARGV[4], 'capacity', 1, 9999999999)
  local errorRate = tonumber(ARGV[5] or '')
  if not (errorRate and errorRate >= 1e-9 and errorRate <= 0.5) then
    refuse('error rate must be from 1e-9 to 0.5')
  end
  local bitsPerId = -math.log(errorRate) / math.log(2) ^ 2
  local bits = math.ceil(capacity * bitsPerId)
  if filterBytes(bits) > 2 ^ 29 then
    refuse(string.format('capacity needs %.0f MB at this error rate; a Redis string holds 512 MB', bits / 2 ^ 23))
  end
  if replacement and not isOwner(owner, replacement.token) then
    return { 'busy' }
  end
  local token = replacement and replacement.token or newToken(owner)
  if not replacement then
    local hashes = math.ceil(bitsPerId * math.log(2) - 0.01)
    local header = string.format('%02d%010d%010d%013d%s%010d', hashes, bits, capacity, now(), token, 0)
    redis.call('SET', KEYS[2], FILTER_MAGIC .. string.format('%-92s', header))
  end
  redis.call('PEXPIRE', KEYS[2], digits(leaseMs))
  -- Zeroing a large bitmap in one go would block the server.
  local size = math.min(redis.call('STRLEN', KEYS[2]) + 2 ^ 22, filterBytes(bits))
  redis.call('BITFIELD', KEYS[2], 'INCRBY', 'u1', digits(size * 8 - 1), 0)
  return { size < filterBytes(bits) and 'growing' or 'begun', token }
end

local function isMine()
  local token = text(ARGV[2], 'token')
  return replacement and replacement.token == token
end

-- Batches are numbered because a failover can lose some that were acknowledged, and a gap would hide rows.
function steps.load()
  local leaseMs, batch = whole(ARGV[3], 'lease ms', 1), whole(ARGV[4], 'batch', 0, 9999999999)
  if ARGV[5] then
    expectIds(5)
  end
  if not (isMine() and replacement.allocated and batch <= replacement.batches + 1) then
    return { 'lost' }
  end
  if ARGV[5] then
    addIds(replacement, 5)
    redis.call('SETRANGE', KEYS[2], 69, string.format('%010d', math.max(batch, replacement.batches)))
  end
  redis.call('PEXPIRE', KEYS[2], digits(leaseMs))
  return { 'loaded' }
end

function steps.commit()
  local maxAgeMs, batches = whole(ARGV[3], 'max age ms', 1), whole(ARGV[4], 'batches', 0)
  if isMine() and replacement.allocated and replacement.batches == batches then
    redis.call('RENAME', KEYS[2], KEYS[1])
    redis.call('PEXPIREAT', KEYS[1], digits(replacement.begunAt + maxAgeMs))
    return { 'committed' }
  end
  local filter = openFilter(KEYS[1])
  return { filter and filter.token == ARGV[2] and 'committed' or 'lost' }
end

function steps.abort()
  if not isMine() then
    return { 'lost' }
  end
  redis.call('DEL', KEYS[2])
  return { 'aborted' }
end

local step = steps[ARGV[1] or ''] or refuse('step must be begin, load, commit or abort')
return step()

-- Generated from lua/src/bloom-build.lua of redis-breakwater (MIT).
