-- Tells how long entries stay fresh, without passing their values through Lua. Send MGET right behind it.
--
-- KEYS     1 to 1,000 entries
-- Returns  one item for each key: ms of freshness left, which is 0 or less for a stale value, or nil for no value

--@include args
--@include freshness

expectKeys(1, 1000)
local reply = {}
for index, key in ipairs(KEYS) do
  local start = redis.pcall('GETRANGE', key, '0', '27')
  local entry = parse(type(start) == 'string' and start ~= '' and start)
  reply[index] = entry.kind ~= EMPTY and freshFor(key, entry)
end
return reply
