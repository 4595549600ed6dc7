vmperf_library(LINKS base io model perf wire count/bpf count/budget count/perf count/target count/times server system tasks waits)
