vmperf_library(LINKS base io model pattern perf system::uv)
