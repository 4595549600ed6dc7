vmperf_import(microhttpd HEADER microhttpd.h LIBRARY microhttpd PACKAGE libmicrohttpd-dev)
vmperf_library(metrics SOURCES exposition.c families.c health.c http.c journal.c listener.c metrics.c series.c
               LINKS base model merge system::microhttpd system::uv m)
