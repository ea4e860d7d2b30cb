--@include digits
--@include header

local function read(key)
  return parse(redis.call('GET', key))
end

-- The key lives for as long as either its value or its lock does.
local function write(key, entry)
  local locked = entry.lock ~= FREE
  local expiry = math.max(entry.keptUntil or 0, locked and entry.lockedUntil or 0)
  if expiry <= now() then
    return redis.call('DEL', key)
  end
  local raw = entry.value or ''
  if locked or entry.kind ~= VALUE or entry.freshUntil ~= entry.keptUntil or not isBare(raw) then
    local moments = string.format('%011x%011x', entry.freshUntil or 0, entry.keptUntil or 0)
    local lease = locked and string.format('%011x', entry.lockedUntil) .. entry.token or ''
    raw = MAGIC .. VERSION .. entry.kind .. entry.lock .. moments .. lease .. raw
  end
  if expiry == NEVER then
    return redis.call('SET', key, raw)
  end
  return redis.call('SET', key, raw, 'PX', digits(expiry - now()))
end

local function isLocked(entry)
  return entry.lock == HELD or entry.lock == AWAITED
end
