vmperf_library(pattern SOURCES pattern.c LINKS base)
