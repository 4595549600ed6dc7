vmperf_library(LINKS symbols)
