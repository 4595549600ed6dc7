vmperf_import(expat HEADER expat.h LIBRARY expat ARCHIVE libexpat.a PACKAGE libexpat1-dev)
vmperf_library(LINKS base io model system::expat)
