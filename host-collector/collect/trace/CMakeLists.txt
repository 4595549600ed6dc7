vmperf_library(LINKS base io perf privsep)
