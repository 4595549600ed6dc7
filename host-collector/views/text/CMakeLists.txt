vmperf_library(LINKS base model analysis analysis/causes analysis/merge analysis/diff system::jansson)
