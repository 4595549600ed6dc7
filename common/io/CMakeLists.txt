vmperf_library(io SOURCES address.c loop.c stream.c LINKS base wire system::uv)
