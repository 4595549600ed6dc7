vmperf_library(LINKS base io model perf privileges system::uv)
