vmperf_library(LINKS base model resources tasks system)
