vmperf_library(link SOURCES connect.c link.c LINKS base io model wire)
