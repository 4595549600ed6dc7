file(GLOB sources CONFIGURE_DEPENDS *.c)
vmperf_library(model SOURCES ${sources} LINKS base)
