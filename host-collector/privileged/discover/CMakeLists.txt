vmperf_library(LINKS base io privsep system::jansson)
