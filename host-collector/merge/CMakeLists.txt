vmperf_library(merge
    SOURCES count.c derived.c exit_sums.c host_sums.c merge.c snapshot.c targets.c totals.c
    LINKS base model findings suspect)
