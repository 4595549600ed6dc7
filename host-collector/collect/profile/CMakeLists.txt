vmperf_library(LINKS base stacks wire collect/agents)
