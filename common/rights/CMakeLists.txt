vmperf_library(rights SOURCES capability.c LINKS base)
