vmperf_library(LINKS base model tasks system)
