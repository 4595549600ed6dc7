vmperf_library(LINKS base model perf analysis cmd collect/session privsep store views/prometheus)
