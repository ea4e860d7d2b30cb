--@include bloom

-- Sets the bits of ARGV[first…], a few hundred to a command: unpack fails near 8,000 values.
local function addIds(filter, first)
  local pending, lengths = {}, {}
  local function flush(key)
    if lengths[key] > 0 then
      redis.call('BITFIELD', key, unpack(pending[key], 1, lengths[key]))
    end
    lengths[key] = 0
  end
  local function collect(key, offset)
    local fields, length = pending[key], lengths[key]
    fields[length + 1], fields[length + 2], fields[length + 3], fields[length + 4] = 'SET', 'u1', offset, '1'
    lengths[key] = length + 4
    if length >= 1000 then
      flush(key)
    end
  end
  for _, key in ipairs(filter.keys) do
    pending[key], lengths[key] = {}, 0
  end
  for index = first, #ARGV do
    anyBit(filter, ARGV[index], collect)
  end
  for _, key in ipairs(filter.keys) do
    flush(key)
  end
end
