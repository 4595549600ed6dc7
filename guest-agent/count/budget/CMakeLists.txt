vmperf_library(LINKS base io model system::uv)
