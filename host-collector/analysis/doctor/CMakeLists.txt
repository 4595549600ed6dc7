vmperf_library(LINKS base model)
