--@include bloom

-- Sets the bits of ARGV[first…], a few hundred to a command: unpack fails near 8,000 values.
local function addIds(filter, first)
  local fields, length = {}, 0
  local function collect(offset)
    fields[length + 1], fields[length + 2], fields[length + 3], fields[length + 4] = 'SET', 'u1', offset, '1'
    length = length + 4
  end
  for index = first, #ARGV do
    anyBit(filter, ARGV[index], collect)
    if length >= 1000 or index == #ARGV then
      redis.call('BITFIELD', filter.key, unpack(fields, 1, length))
      length = 0
    end
  end
end
