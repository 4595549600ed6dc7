vmperf_library(agent_profile
    SOURCES aggregate.c batch.c event.c intake.c namer.c opener.c profiler.c sampler.c service.c source.c spaces.c
    LINKS agent_select perf stacks symbols wire system::uv)
