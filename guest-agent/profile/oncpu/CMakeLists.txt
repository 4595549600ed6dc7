vmperf_library(LINKS base model perf profile/unwind system)
