vmperf_library(stacks SOURCES calltree.c paging.c LINKS base model)
