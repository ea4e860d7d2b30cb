--@include digits
--@include header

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
