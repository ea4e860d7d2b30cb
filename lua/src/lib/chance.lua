--@include clock

-- A number in [0, 1) from a text and the clock. math.random repeats itself on every call or every fresh server.
local function chance(salt)
  now()
  return tonumber(string.sub(redis.sha1hex(string.format('%d', microseconds) .. salt), 1, 8), 16) / 2 ^ 32
end
