vmperf_library(LINKS base analysis analysis/merge)
