vmperf_library(LINKS base io model perf wire collect/agents collect/trace privileged privsep system::uv)
