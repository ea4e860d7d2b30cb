-- What pcall catches is a table from Redis 7 on, and text before that.
local function reasonOf(failure)
  return type(failure) == 'table' and failure.err or failure
end
