vmperf_import(microhttpd HEADER microhttpd.h LIBRARY microhttpd PACKAGE libmicrohttpd-dev)
vmperf_library(LINKS base model analysis system::microhttpd system::uv)
