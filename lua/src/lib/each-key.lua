--@include args
--@include reason

-- Answers a word and a detail for every key. A failure is that key's own answer: the rest of the call goes on.
local function eachKey(decide)
  expectKeys(1, 1000)
  local reply = { '', '' }
  for index = 1, #KEYS do
    local ok, word, detail = pcall(decide, KEYS[index], index)
    if not ok then
      word, detail = 'error', reasonOf(word)
    end
    reply[2 * index - 1], reply[2 * index] = word, detail or ''
  end
  return reply
end
