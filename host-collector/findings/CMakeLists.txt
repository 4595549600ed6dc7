vmperf_library(findings SOURCES findings.c LINKS base model)
