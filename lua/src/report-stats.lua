-- Appends one process's counters to a bounded, expiring stream, which `breakwater watch` reads.
--
-- KEYS[1]  the stream
-- ARGV[1]  report: JSON
-- Returns  reported

--@include args

expectKeys(1, 1)
redis.call('XADD', KEYS[1], 'MAXLEN', '~', 2000, '*', 'report', text(ARGV[1], 'report'))
redis.call('PEXPIRE', KEYS[1], 120000)
return 'reported'
