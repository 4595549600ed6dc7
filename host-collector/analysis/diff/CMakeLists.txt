vmperf_library(LINKS base analysis)
