vmperf_library(LINKS base model perf probe resources system::jansson)
