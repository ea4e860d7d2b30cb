--@include args
--@include entry
--@include freshness
--@include reason
--@include snapshot
--@include token

local nonce = text(ARGV[1], 'nonce')
local lockMs = whole(ARGV[2], 'lock ms', 1)
local aheadMs = whole(optional(ARGV[3]) or 0, 'ahead ms', 0)
local owner, token, newLock, newLockTtl

-- Every missing key of a call gets the same string, so it is made once.
local function lockMissing(key)
  if not newLock then
    owner = owner or ownerOf(nonce)
    token = token or newToken(owner)
    newLock = serialize({ kind = EMPTY, lock = HELD, lockedUntil = now() + lockMs, token = token })
    newLockTtl = digits(lockMs)
  end
  return redis.call('SET', key, newLock, 'NX', 'PX', newLockTtl)
end

-- Returns a word, its detail, and the old value if the entry has one that is due to be replaced.
local function readOrLock(key, index)
  local raw = snapshot and snapshot[index] or not snapshot and redis.call('GET', key)
  if not raw and lockMissing(key) then
    return 'acquired', token
  end
  -- If it was not missing after all, it is of another type, or this call names it twice.
  raw = raw or redis.call('GET', key)
  if aheadMs == 0 and isBare(raw) then
    return 'hit', raw
  end
  local entry = parse(raw)
  if entry.kind == NULL then
    return 'null'
  elseif entry.kind == VALUE and freshFor(key, entry) > aheadMs then
    return 'hit', entry.value
  end
  owner = owner or ownerOf(nonce)
  if entry.lock == FREE then
    token = token or newToken(owner)
    entry.lock, entry.lockedUntil, entry.token = HELD, now() + lockMs, token
    local written, failure = pcall(write, key, entry)
    if not written then
      return 'error', reasonOf(failure), entry.value
    end
    return 'acquired', token, entry.value
  elseif entry.lock == BACKOFF then
    return 'backoff', entry.lockedUntil - now(), entry.value
  elseif isOwner(owner, entry.token) then
    return 'acquired', entry.token, entry.value
  elseif entry.lock == HELD then
    -- Asks the holder to publish when it is done. If a full server refuses the note, the waiter still polls.
    entry.lock = AWAITED
    pcall(write, key, entry)
  end
  return 'wait', entry.lockedUntil - now(), entry.value
end
