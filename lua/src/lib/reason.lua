-- What pcall catches is text, or a table that holds the text.
local function reasonOf(failure)
  return type(failure) == 'table' and failure.err or failure
end
