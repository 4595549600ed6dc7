vmperf_library(LINKS base io model analysis system::http_parser system::uv)
