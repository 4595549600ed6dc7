vmperf_library(LINKS base analysis analysis/diff system::jansson)
