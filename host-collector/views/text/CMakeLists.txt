vmperf_library(LINKS analysis/doctor base model analysis analysis/causes analysis/merge analysis/diff system::jansson)
