vmperf_library(LINKS base model stacks profile/offcpu profile/unwind symbols)
