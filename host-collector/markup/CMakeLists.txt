vmperf_library(markup SOURCES markup.c LINKS base)
