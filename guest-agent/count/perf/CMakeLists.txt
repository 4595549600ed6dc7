vmperf_library(LINKS base model perf count/budget count/target count/times system tasks system::uv)
