vmperf_library(LINKS base io model perf wire profile/aggregate profile/offcpu profile/oncpu profile/unwind server system tasks
               system::uv)
