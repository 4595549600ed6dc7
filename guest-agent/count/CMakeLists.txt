vmperf_library(LINKS base budget io model perf wire select server shared system times)
