vmperf_library(fleet SOURCES fleet.c guest.c local.c where.c LINKS base broker io link)
