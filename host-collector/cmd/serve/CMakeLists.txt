vmperf_library(LINKS base perf analysis cmd collect/session views/prometheus)
