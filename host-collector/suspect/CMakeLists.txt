vmperf_library(suspect SOURCES suspect.c LINKS base model)
