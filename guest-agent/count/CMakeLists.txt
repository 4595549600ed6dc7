vmperf_library(LINKS base io model perf wire select server shared times)
