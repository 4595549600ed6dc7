vmperf_import(inih HEADER ini.h LIBRARY inih PACKAGE libinih-dev)
vmperf_library(config SOURCES config.c ini_file.c LINKS base model fleet session metrics perf system::inih)
