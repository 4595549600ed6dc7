vmperf_library(LINKS base diagnose model perf privileges)
