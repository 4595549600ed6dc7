vmperf_library(LINKS base io privileges wire system::uv)
