-- Adds ids to a Bloom filter, and to its replacement if one is being built. Call it after the rows are committed.
--
-- KEYS[1]  the filter
-- KEYS[2]  its replacement, in the same Cluster slot
-- KEYS[3…] if either is over 7 MB, each further part of the filter followed by that of its replacement
-- ARGV     1 to 1,000 ids
-- Returns  added
--          unfiltered  there is no filter, or it could not take the ids and was removed so that it hides no row

--@include bloom-set
--@include ids

expectKeys(2, 200)
expectIds(1)

local function addTo(filter)
  -- A replacement that is still being allocated can be passed over: its builder has not begun to read rows.
  if not (filter and filter.isWhole) then
    return false
  end
  local key = filter.keys[1]
  -- The bitmap does not grow, but a full server would refuse BITFIELD as a first write. This one changes nothing.
  redis.pcall('RENAME', key, key)
  if not pcall(addIds, filter, 1) then
    redis.call('DEL', key)
    return false
  end
  return true
end

local filter, replacement = openFilter(1, 2), openFilter(2, 2)
addTo(replacement)
return addTo(filter) and 'added' or 'unfiltered'
