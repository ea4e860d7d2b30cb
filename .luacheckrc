std = 'lua51'
read_globals = { 'redis', 'cjson', 'KEYS', 'ARGV' }
max_line_length = 120
-- The sources are fragments, so they are checked in their flattened form, where a shared helper may go unused.
exclude_files = { 'lua/src' }
ignore = { '211' }
