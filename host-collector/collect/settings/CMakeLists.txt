vmperf_library(LINKS base model resources wire analysis/doctor collect/agents collect/vmm privsep)
