vmperf_import(inih HEADER ini.h LIBRARY inih PACKAGE libinih-dev)
vmperf_library(LINKS base perf analysis cmd collect/session views/prometheus system::inih)
