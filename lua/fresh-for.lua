-- Tells how long entries stay fresh, without passing their values through Lua. Send MGET right behind it.
--
-- KEYS     1 to 1,000 entries
-- Returns  one item for each key: ms of freshness left, which is 0 or less for a stale value, or nil for no value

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

-- A bare value has no header to ask: it is fresh for as long as its key lives.
local function freshFor(key, entry)
  if not entry.freshUntil then
    local ttl = redis.call('PTTL', key)
    entry.freshUntil = ttl < 0 and NEVER or now() + ttl
    entry.keptUntil = entry.freshUntil
  end
  return entry.freshUntil - now()
end

expectKeys(1, 1000)
local reply = {}
for index, key in ipairs(KEYS) do
  local start = redis.pcall('GETRANGE', key, '0', '27')
  local entry = parse(type(start) == 'string' and start ~= '' and start)
  reply[index] = entry.kind ~= EMPTY and freshFor(key, entry)
end
return reply

-- Generated from lua/src/fresh-for.lua of redis-breakwater (MIT).
