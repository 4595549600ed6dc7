vmperf_library(diagnose
    SOURCES bench.c causes_access.c causes_counters.c check.c evidence.c facts_file.c gather.c holders.c outcome.c platform.c probe.c qemu_cpu.c
            report.c rules.c sandbox.c workload.c
    LINKS base model perf system::jansson)
