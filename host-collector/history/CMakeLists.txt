vmperf_library(LINKS base)
