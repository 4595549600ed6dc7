vmperf_library(verdict SOURCES source.c verdict.c LINKS base broker diagnose fleet host link perf wire system::uv)
