vmperf_library(LINKS base model perf count/bpf count/target count/times system tasks)
