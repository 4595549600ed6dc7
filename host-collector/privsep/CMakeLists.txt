vmperf_library(LINKS base history io model perf privileges probe system::uv)
