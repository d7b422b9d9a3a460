std = "lua51"
max_line_length = 100
globals = { "ARGV" }
read_globals = { "KEYS", "redis", "struct" }
