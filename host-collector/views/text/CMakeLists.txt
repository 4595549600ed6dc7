vmperf_library(LINKS base model analysis analysis/why analysis/diff system::jansson)
