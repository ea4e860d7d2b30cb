--@include args

local function expectIds(first)
  if #ARGV < first or #ARGV >= first + 1000 then
    refuse('ids must number 1 to 1000')
  end
end
