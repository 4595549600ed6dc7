vmperf_library(LINKS base model perf stacks wire select server symbols system::uv)
