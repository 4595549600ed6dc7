vmperf_library(LINKS base model perf privsep)
