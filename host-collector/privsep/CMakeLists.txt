vmperf_library(LINKS base io model privileges privileged)
