vmperf_library(LINKS base io pattern perf vpmu_check collect/agents collect/profile collect/session privsep
                     store views/flame views/html views/text views/top)
