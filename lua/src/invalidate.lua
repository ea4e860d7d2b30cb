-- Removes entries, and with them the right of any load in flight to store its value.
--
-- KEYS     1 to 1,000 entries
-- ARGV[1]  channel (optional): told of every key, present or not, since a process may still hold a copy
-- Returns  two items for each key:
--          removed, ""
--          absent, ""
--          error, the reason

--@include announce
--@include each-key

local reply = eachKey(function(key)
  return redis.call('DEL', key) == 1 and 'removed' or 'absent'
end)
announce(optional(ARGV[1]), 'changed', KEYS)
return reply
