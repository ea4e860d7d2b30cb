--@include clock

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
