vmperf_library(LINKS base model analysis analysis/causes)
