vmperf_library(LINKS base io privileges probe wire system::uv)
