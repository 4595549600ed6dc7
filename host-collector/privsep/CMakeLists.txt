vmperf_library(LINKS base io model perf privileges probe system::uv)
