vmperf_library(LINKS base io libvirt privsep system::http_parser system::jansson)
