vmperf_library(fleet SOURCES fleet.c guest.c local.c proof.c where.c LINKS attribute base broker io link)
