-- Adds ids to a Bloom filter, and to its replacement if one is being built. Call it after the rows are committed.
--
-- KEYS[1]  the filter
-- KEYS[2]  its replacement, in the same Cluster slot
-- ARGV     1 to 1,000 ids
-- Returns  added
--          unfiltered  there is no filter, or it could not take the ids and was removed so that it hides no row

--@include bloom-set
--@include ids

expectKeys(2, 2)
expectIds(1)

local function addTo(key)
  local filter = openFilter(key)
  -- A replacement that is still being allocated can be passed over: its builder has not begun to read rows.
  if not (filter and filter.allocated) then
    return false
  end
  -- The bitmap does not grow, but a full server would refuse BITFIELD as a first write. This one changes nothing.
  redis.pcall('RENAME', key, key)
  if not pcall(addIds, filter, 1) then
    redis.call('DEL', key)
    return false
  end
  return true
end

addTo(KEYS[2])
return addTo(KEYS[1]) and 'added' or 'unfiltered'
