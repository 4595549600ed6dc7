vmperf_library(attribute
    SOURCES attribution.c beacon.c clock_fit.c join.c
    LINKS base broker exits io link model wire)
