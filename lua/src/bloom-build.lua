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

--@include bloom-set
--@include ids
--@include token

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
