vmperf_library(LINKS base probe)
