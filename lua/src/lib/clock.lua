-- The server's clock, read at most once a call and only when needed.
local microseconds
local function now()
  if not microseconds then
    local time = redis.call('TIME')
    microseconds = time[1] * 1e6 + time[2]
  end
  return math.floor(microseconds / 1000)
end
