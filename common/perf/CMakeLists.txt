vmperf_library(perf
    SOURCES counter.c event.c generic.c libpfm.c pmu.c record.c ring.c tracefs.c
    LINKS base model system::pfm Threads::Threads)
