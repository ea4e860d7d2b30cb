--@include args

-- One token for each key leads the arguments.
local function expectTokens()
  expectKeys(1, 1000)
  for index = 1, #KEYS do
    text(ARGV[index], 'token')
  end
end
