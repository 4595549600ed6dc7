vmperf_library(LINKS base model perf privileged privsep)
