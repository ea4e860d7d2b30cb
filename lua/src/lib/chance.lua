--@include clock

-- A number in [0, 1) from a text and the clock. math.random repeats itself on every call or every fresh server.
local clockText
local function chance(salt)
  clockText = clockText or now() and string.format('%d', microseconds)
  return tonumber(string.sub(redis.sha1hex(clockText .. salt), 1, 8), 16) / 2 ^ 32
end
