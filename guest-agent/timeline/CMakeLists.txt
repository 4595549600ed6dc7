vmperf_library(LINKS base io model perf wire count server)
