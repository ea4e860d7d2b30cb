--@include header

-- A bare value has no header to ask: it is fresh for as long as its key lives.
local function freshFor(key, entry)
  if not entry.freshUntil then
    local ttl = redis.call('PTTL', key)
    entry.freshUntil = ttl < 0 and NEVER or now() + ttl
    entry.keptUntil = entry.freshUntil
  end
  return entry.freshUntil - now()
end
