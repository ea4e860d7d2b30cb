-- Builds a Bloom filter's replacement in steps, one builder at a time, and swaps it in.
--
-- KEYS[1]  the filter
-- KEYS[2]  its replacement, in the same Cluster slot
-- KEYS[3…] if either is over 7 MB, each further part of the filter followed by that of its replacement
-- ARGV[1]  step, followed by that step's arguments:
--          begin   nonce, lease ms, capacity, error rate   repeat while it answers growing; only then read the rows
--          load    token, lease ms, batch, up to 1,000 ids batches count from 1. With no ids it only renews the lease
--          commit  token, max age ms, batches              the filter expires this long after begin
--          abort   token
--          discard                                         removes both, for when rows may have appeared unannounced
-- Returns  begin:   growing or begun, and the token; or busy if another builder is at work
--          others:  loaded, committed, aborted or discarded; or lost if the replacement, or a batch of it, is gone

--@include bloom-set
--@include ids
--@include token

expectKeys(2, 200)
local filter, replacement = openFilter(1, 2), openFilter(2, 2)
local steps = {}

local function renew(keys, leaseMs)
  for _, key in ipairs(keys) do
    redis.call('PEXPIRE', key, digits(leaseMs))
  end
end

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
  if bits > 2 ^ 32 then
    refuse(string.format('capacity needs %.0f MB at this error rate; the limit is 512 MB', bits / 2 ^ 23))
  end
  if replacement and not isOwner(owner, replacement.token) then
    return { 'busy' }
  end
  local build = replacement or { token = newToken(owner), keys = partKeys(bits, 2, 2), bits = bits, allocated = 0 }
  -- Each part is made once only: one made again after an eviction would be empty, and hide rows.
  local part = build.allocated + 1
  if part <= #build.keys then
    local hashes = math.ceil(bitsPerId * math.log(2) - 0.01)
    local header = string.format('%02d%010d%010d%013d%s%010d', hashes, bits, capacity, now(), build.token, 0)
    redis.call('SET', build.keys[part], FILTER_MAGIC .. string.format('%-92s', header))
    redis.call('BITFIELD', build.keys[part], 'SET', 'u1', digits(partBytes(build.bits, part) * 8 - 1), 0)
    redis.call('SETRANGE', KEYS[2], 79, string.format('%02d', part))
  end
  renew(build.keys, leaseMs)
  return { part < #build.keys and 'growing' or 'begun', build.token }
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
  if not (isMine() and replacement.isWhole and batch <= replacement.batches + 1) then
    return { 'lost' }
  end
  if ARGV[5] then
    addIds(replacement, 5)
    redis.call('SETRANGE', KEYS[2], 69, string.format('%010d', math.max(batch, replacement.batches)))
  end
  renew(replacement.keys, leaseMs)
  return { 'loaded' }
end

function steps.commit()
  local maxAgeMs, batches = whole(ARGV[3], 'max age ms', 1), whole(ARGV[4], 'batches', 0)
  if not (isMine() and replacement.isWhole and replacement.batches == batches) then
    return { filter and filter.token == ARGV[2] and 'committed' or 'lost' }
  end
  if filter then
    redis.call('DEL', unpack(filter.keys))
  end
  for part, key in ipairs(partKeys(replacement.bits, 1, 2)) do
    redis.call('RENAME', replacement.keys[part], key)
    redis.call('PEXPIREAT', key, digits(replacement.begunAt + maxAgeMs))
  end
  return { 'committed' }
end

function steps.abort()
  if not isMine() then
    return { 'lost' }
  end
  redis.call('DEL', unpack(replacement.keys))
  return { 'aborted' }
end

function steps.discard()
  redis.call('DEL', unpack(KEYS))
  return { 'discarded' }
end

local step = steps[ARGV[1] or ''] or refuse('step must be begin, load, commit, abort or discard')
return step()
