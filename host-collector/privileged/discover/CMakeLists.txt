vmperf_library(LINKS base io libvirt model parser privsep Threads::Threads)
