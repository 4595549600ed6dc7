vmperf_library(LINKS base io libvirt parser privsep Threads::Threads)
