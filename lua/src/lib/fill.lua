--@include announce
--@include chance
--@include each-key
--@include entry
--@include snapshot

local function jitterSpan(raw, ttlMs)
  local jitter = tonumber(optional(raw) or 0.1)
  if not (jitter and jitter >= 0 and jitter <= 1e12) then
    refuse('jitter must be a fraction of the ttl below 1, or milliseconds')
  end
  return jitter < 1 and jitter * ttlMs or jitter
end

-- Stores every key, or with a token only while that token holds the lock. contentOf(index) gives token and value.
local function fill(options, contentOf)
  local changed, unlocked = {}, {}
  local new = { lock = FREE, kind = nil, value = nil, freshUntil = nil, keptUntil = nil }
  local old, oldRaw, holder, share
  local ttlMs, staleMs, span = options.ttlMs, options.staleMs, math.floor(options.jitterMs) + 1
  local seen = snapshot and {}
  local reply = eachKey(function(key, index)
    local token, value = contentOf(index)
    local raw
    if seen then
      -- A key that comes twice may have been written since the snapshot.
      raw, seen[key] = not seen[key] and snapshot[index], true
    end
    raw = raw or redis.call('GET', key)
    -- Keys that were locked by one call hold the same string.
    if raw ~= oldRaw then
      old, oldRaw = parse(raw), raw
      holder = isLocked(old) and old.token
    end
    if token and token ~= '' and token ~= holder then
      return 'refused'
    end
    -- Steps of the golden ratio spread a call's keys evenly, without a hash for each.
    share = share and (share + 0.6180339887498949) % 1 or chance(key .. options.seed)
    local ttl = ttlMs + math.floor(share * span)
    if value and staleMs == 0 and isBare(value) then
      -- The usual fill has no header, and going through an entry would add a fifth to its cost.
      redis.call('SET', key, value, 'PX', digits(ttl))
    else
      new.kind, new.value = value and VALUE or NULL, value
      new.freshUntil = now() + ttl
      new.keptUntil = math.min(new.freshUntil + staleMs, NEVER)
      write(key, new)
    end
    if old.kind ~= EMPTY then
      changed[#changed + 1] = key
    elseif old.lock == AWAITED then
      unlocked[#unlocked + 1] = key
    end
    return 'stored', ttl
  end, options.style)
  announce(options.channel, 'changed', changed)
  announce(options.channel, 'unlocked', unlocked)
  return reply
end
