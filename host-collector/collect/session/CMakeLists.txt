vmperf_library(LINKS base io model perf wire analysis analysis/causes analysis/merge collect/agents collect/exits collect/settings collect/vmm privsep)
