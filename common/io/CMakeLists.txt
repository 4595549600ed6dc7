vmperf_library(io SOURCES address.c LINKS base wire system::uv)
