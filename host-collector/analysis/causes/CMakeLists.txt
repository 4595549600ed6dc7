vmperf_library(LINKS base model analysis analysis/doctor)
