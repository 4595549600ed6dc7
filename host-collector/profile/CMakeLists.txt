vmperf_library(profile
    SOURCES assemble.c fetcher.c heading.c outfile.c progress.c run.c
    LINKS flame output perf session)
