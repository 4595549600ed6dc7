vmperf_library(LINKS base io model perf wire analysis analysis/merge collect/agents collect/exits collect/vmm privsep)
