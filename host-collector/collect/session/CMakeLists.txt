vmperf_library(LINKS base io model perf wire analysis collect/agents collect/exits collect/vmm privsep)
