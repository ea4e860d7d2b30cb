-- Reads entries, and for each one that is missing or expired lets exactly one caller load it.
--
-- KEYS     1 to 1,000 entries
-- ARGV[1]  nonce: any text that is unique to this call. A repeat of the call gets the same grants back
-- ARGV[2]  lock ms
-- ARGV[3]  ahead ms (optional): a value with no more freshness left than this counts as expired
-- ARGV[4]  "brief" (optional): a word or a detail that repeats the previous key's is nil
-- Returns  two items for each key:
--          hit, the value
--          null, ""           the origin has no such row
--          acquired, a token  load, then pass the token to set-with-jitter, set-null-marker or compare-and-unlock
--          wait, ms           another caller is loading; its lock has this long to run
--          backoff, ms        a load has just failed, and nobody may try again for this long
--          error, the reason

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

-- What pcall catches is text, or a table that holds the text.
local function reasonOf(failure)
  return type(failure) == 'table' and failure.err or failure
end

-- Answers a word and a detail for every key. A failure is that key's own answer: the rest of the call goes on.
-- In the style "brief", a word or a detail that repeats the previous key's is nil, which is far quicker to read.
local function eachKey(decide, style)
  expectKeys(1, 1000)
  -- It holds the keys only to be sized at once, rather than step by step.
  local reply = { '', unpack(KEYS) }
  local lastWord, lastDetail
  for index = 1, #KEYS do
    local ok, word, detail = pcall(decide, KEYS[index], index)
    if not ok then
      word, detail = 'error', reasonOf(word)
    end
    detail = detail or ''
    reply[2 * index - 1], reply[2 * index] = word ~= lastWord and word, detail ~= lastDetail and detail
    if style == 'brief' then
      lastWord, lastDetail = word, detail
    end
  end
  return reply
end

-- Some servers pass a large Lua number on as 1e+8, which commands reject.
local function digits(number)
  return string.format('%d', number)
end

-- The server's clock, read at most once a call and only when needed.
local microseconds, milliseconds
local function now()
  if not microseconds then
    local time = redis.pcall('TIME')
    if time.err then
      error('cannot read the clock; an ACL user needs +time: ' .. time.err, 0)
    end
    microseconds = time[1] * 1e6 + time[2]
    milliseconds = math.floor(microseconds / 1000)
  end
  return milliseconds
end

-- An entry is a bare value, or: magic (3), version (1), kind (1), lock (1), fresh until (11), kept until (11), then,
-- unless the lock is FREE, locked until (11) and token (30), then the value. Moments are hexadecimal milliseconds.
local MAGIC, VERSION, HEADER, LEASE = '\0bw', '1', 28, 41
local NEVER = 0xfffffffffff
local VALUE, NULL, EMPTY = 'v', 'n', '-'
local FREE, HELD, AWAITED, BACKOFF = '-', 'h', 'w', 'b'

local function isBare(raw)
  return string.sub(raw, 1, 3) ~= MAGIC
end

-- Whatever has run out is dropped here, so that no script has to check twice. An unknown header reads as no entry.
local function parse(raw)
  -- Naming the absent fields sizes the table once, rather than at each field that is added.
  local entry = { kind = EMPTY, lock = FREE, value = nil, freshUntil = nil, keptUntil = nil, lockedUntil = nil }
  if not raw then
    return entry
  elseif isBare(raw) then
    entry.kind, entry.value = VALUE, raw
    return entry
  end
  local version, kind, lock = string.match(raw, '^...(.)([vn-])([hwb-])')
  if version ~= VERSION then
    return entry
  end
  local length = HEADER
  if lock ~= FREE then
    length = HEADER + LEASE
    local lockedUntil = tonumber(string.sub(raw, HEADER + 1, HEADER + 11), 16)
    if lockedUntil and lockedUntil > now() then
      entry.lock, entry.lockedUntil, entry.token = lock, lockedUntil, string.sub(raw, HEADER + 12, length)
    end
  end
  if kind ~= EMPTY then
    local freshUntil, keptUntil = tonumber(string.sub(raw, 7, 17), 16), tonumber(string.sub(raw, 18, HEADER), 16)
    if freshUntil and keptUntil and keptUntil > now() then
      entry.kind, entry.freshUntil, entry.keptUntil = kind, freshUntil, keptUntil
      entry.value = string.sub(raw, length + 1)
    end
  end
  return entry
end

-- Returns the string to store and its TTL, which is nil for none. It lives as long as its value or its lock does.
local function serialize(entry)
  local locked = entry.lock ~= FREE
  local expiry = math.max(entry.keptUntil or 0, locked and entry.lockedUntil or 0)
  local raw = entry.value or ''
  if locked or entry.kind ~= VALUE or entry.freshUntil ~= entry.keptUntil or not isBare(raw) then
    local layout = locked and '%011x%011x%011x%s' or '%011x%011x'
    local fields = string.format(layout, entry.freshUntil or 0, entry.keptUntil or 0, entry.lockedUntil, entry.token)
    raw = MAGIC .. VERSION .. entry.kind .. entry.lock .. fields .. raw
  end
  return raw, expiry ~= NEVER and expiry - now() or nil
end

local function write(key, entry)
  local raw, ttl = serialize(entry)
  if not ttl then
    return redis.call('SET', key, raw)
  elseif ttl <= 0 then
    return redis.call('DEL', key)
  end
  return redis.call('SET', key, raw, 'PX', digits(ttl))
end

local function isLocked(entry)
  return entry.lock == HELD or entry.lock == AWAITED
end

-- A bare value has no header to ask: it is fresh for as long as its key lives.
local function freshFor(key, entry)
  if not entry.freshUntil then
    local ttl = redis.call('PTTL', key)
    entry.freshUntil = ttl < 0 and NEVER or now() + ttl
    entry.keptUntil = entry.freshUntil
  end
  return entry.freshUntil - now()
end

-- What each key holds as the call begins, or false for a single key: from two keys on, one MGET is cheaper than a GET
-- for each. It gives false for a key that is missing, and also for one of another type.
expectKeys(1, 1000)
local snapshot = #KEYS > 1 and redis.call('MGET', unpack(KEYS))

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

return eachKey(readOrLock, ARGV[4])

-- Generated from lua/src/get-or-lock.lua of redis-breakwater (MIT).
