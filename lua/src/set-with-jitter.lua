-- Stores values for ttl + random(0, jitter). Given a token, stores only while that token holds the lock, and unlocks.
--
-- KEYS     1 to 1,000 entries
-- ARGV[1]  value for KEYS[1]
-- ARGV[2]  ttl ms
-- ARGV[3]  token for KEYS[1] (optional)
-- ARGV[4]  jitter (optional, 0.1): a fraction of the ttl if below 1, otherwise ms
-- ARGV[5]  stale ms (optional, 0): how long the value is kept after it expires, or "forever"
-- ARGV[6]  channel (optional): told when a value is overwritten or a lock had waiters
-- ARGV[7]  seed (optional): mixed into the jitter
-- ARGV[8…] value and token for each further key
-- then     "brief" (optional): a word or a detail that repeats the previous key's is nil
-- Returns  two items for each key:
--          stored, the ms it stays fresh
--          refused, ""        the lock had lapsed, or was revoked by an invalidation
--          error, the reason

--@include fill

local style = ARGV[6 + 2 * #KEYS]
if not ARGV[1] or (#KEYS > 1 and #ARGV ~= (style == 'brief' and 6 or 5) + 2 * #KEYS) then
  refuse('value is required for every key: ARGV[1] for the first, and a value and a token from ARGV[8] for each other')
end
local ttlMs = whole(ARGV[2], 'ttl ms', 1)
local options = {
  ttlMs = ttlMs,
  jitterMs = jitterSpan(ARGV[4], ttlMs),
  staleMs = ARGV[5] == 'forever' and NEVER or whole(optional(ARGV[5]) or 0, 'stale ms', 0),
  channel = optional(ARGV[6]),
  seed = ARGV[7] or '',
  style = style,
}

return fill(options, function(index)
  if index == 1 then
    return ARGV[3], ARGV[1]
  end
  return ARGV[5 + 2 * index], ARGV[4 + 2 * index]
end)
