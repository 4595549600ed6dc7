vmperf_library(model SOURCES exits.c reading.c status.c watch.c LINKS base)
