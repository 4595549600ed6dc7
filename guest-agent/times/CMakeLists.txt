vmperf_library(LINKS base model select system)
