-- Appends one process's counters to a bounded, expiring stream, which `breakwater watch` reads.
--
-- KEYS[1]  the stream
-- ARGV[1]  report: JSON
-- Returns  reported

-- A string, because Redis 6.2 loses the message of an error that is raised as a table.
local function refuse(message)
  error(message, 0)
end

-- An empty argument counts as left out, so that a later one can still be given.
local function optional(raw)
  return raw ~= '' and raw or nil
end

local function text(raw, name)
  return optional(raw) or refuse(name .. ' is required')
end

-- The cap, about 31 years in milliseconds, keeps every moment inside a header field.
local function whole(raw, name, least, most)
  local number = tonumber(raw or '')
  most = most or 1e12
  if not (number and number >= least and number <= most and number % 1 == 0) then
    refuse(string.format('%s must be a whole number from %.0f to %.0f', name, least, most))
  end
  return number
end

local function expectKeys(least, most)
  if #KEYS < least or #KEYS > most then
    refuse('KEYS must hold ' .. (least == most and least or least .. ' to ' .. most) .. ' key(s), not ' .. #KEYS)
  end
end

expectKeys(1, 1)
redis.call('XADD', KEYS[1], 'MAXLEN', '~', 2000, '*', 'report', text(ARGV[1], 'report'))
redis.call('PEXPIRE', KEYS[1], 120000)
return 'reported'

-- Generated from lua/src/report-stats.lua of redis-breakwater (MIT).
