vmperf_library(LINKS base wire system::uv)
