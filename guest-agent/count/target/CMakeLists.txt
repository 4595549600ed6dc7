vmperf_library(LINKS base model perf count/times system tasks)
