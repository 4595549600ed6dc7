vmperf_library(LINKS base model analysis analysis/diff system::jansson)
