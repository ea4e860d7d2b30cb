-- Releases locks, but only for the caller that holds them. A stale value under the lock is kept.
-- Also releases a plain lock that was taken with SET key token NX.
--
-- KEYS       n entries, 1 to 1,000
-- ARGV[1…n]  token for each key
-- ARGV[n+1]  backoff ms (optional, 0): the load failed, so nobody may take the lock for this long
-- ARGV[n+2]  channel (optional): told when a lock had waiters
-- Returns    two items for each key:
--            released, ""
--            not-held, ""       the lock had lapsed, or passed to another caller
--            error, the reason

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

-- One token for each key leads the arguments.
local function expectTokens()
  expectKeys(1, 1000)
  for index = 1, #KEYS do
    text(ARGV[index], 'token')
  end
end

expectTokens()
local backoffMs = whole(optional(ARGV[#KEYS + 1]) or 0, 'backoff ms', 0)
local channel = optional(ARGV[#KEYS + 2])

local unlocked = {}
local reply = eachKey(function(key, index)
  local entry, token = parse(redis.call('GET', key)), ARGV[index]
  if isLocked(entry) and entry.token == token then
    if entry.lock == AWAITED then
      unlocked[#unlocked + 1] = key
    end
    entry.lock, entry.lockedUntil = backoffMs > 0 and BACKOFF or FREE, now() + backoffMs
    -- A full server refuses a script's first write unless it frees memory, and must still release the lock.
    redis.call('DEL', key)
    write(key, entry)
  elseif entry.value == token and not entry.freshUntil then
    redis.call('DEL', key)
  else
    return 'not-held'
  end
  return 'released'
end)
announce(channel, 'unlocked', unlocked)
return reply

-- Generated from lua/src/compare-and-unlock.lua of redis-breakwater (MIT).
