vmperf_library(LINKS base perf probe)
