vmperf_library(agent_count
    SOURCES busy.c counters.c cpus.c family.c grouping.c plan.c root.c rows.c service.c tally.c target.c
    LINKS base io model perf wire agent_select server system::uv)
