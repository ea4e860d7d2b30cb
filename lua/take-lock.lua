-- Invalidates entries and locks them in the same step, whoever held them. A writer calls it before set-with-jitter, so
-- that its value is fenced like a load's and a late copy of the write cannot land.
--
-- KEYS     1 to 1,000 entries
-- ARGV[1]  nonce: any text that is unique to this call
-- ARGV[2]  lock ms
-- ARGV[3]  channel (optional): told of every key
-- Returns  two items for each key:
--          acquired, a token
--          error, the reason

-- One message for a whole call: a JSON array of a word and then the keys. Through pcall, because the writes have
-- applied by now and must be confirmed even to a user who may not publish.
local function announce(channel, word, keys)
  if channel and #keys > 0 then
    redis.pcall('PUBLISH', channel, cjson.encode({ word, unpack(keys) }))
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

local owner = ownerOf(text(ARGV[1], 'nonce'))
local lockMs = whole(ARGV[2], 'lock ms', 1)
local token = newToken(owner)
local lock, ttl = serialize({ kind = EMPTY, lock = HELD, lockedUntil = now() + lockMs, token = token }), digits(lockMs)

local reply = eachKey(function(key)
  -- Deleting first lets the write through on a full server.
  redis.call('DEL', key)
  redis.call('SET', key, lock, 'PX', ttl)
  return 'acquired', token
end)
announce(optional(ARGV[3]), 'changed', KEYS)
return reply

-- Generated from lua/src/take-lock.lua of redis-breakwater (MIT).
