vmperf_library(LINKS base io libvirt privileges privsep system::jansson)
