vmperf_library(LINKS base io model pattern perf system system::uv)
