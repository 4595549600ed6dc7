vmperf_library(LINKS base io libvirt model privileges privsep system::jansson)
