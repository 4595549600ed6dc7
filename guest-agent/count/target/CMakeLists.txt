vmperf_library(LINKS base model perf count/bpf count/times system tasks)
