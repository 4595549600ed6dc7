vmperf_library(agent_timeline
    SOURCES beacon.c recorder.c service.c spans.c
    LINKS base io model perf server wire agent_count agent_select system::uv)
