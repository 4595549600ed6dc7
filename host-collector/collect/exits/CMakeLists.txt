vmperf_library(LINKS base io model perf wire collect/agents collect/trace collect/vmm privsep system::uv)
