vmperf_library(agent_select
    SOURCES cgroup.c hotplug.c matcher.c members.c process.c selection.c sideband.c
            top.c tracker.c
    LINKS base io model pattern perf system::uv)
