vmperf_import(microhttpd HEADER microhttpd.h LIBRARY microhttpd PACKAGE libmicrohttpd-dev)
vmperf_library(metrics SOURCES endpoint.c exposition.c families.c health.c http.c journal.c metrics.c series.c
               LINKS base model merge system::microhttpd system::uv m)
