vmperf_library(LINKS base history io model pattern perf privileges vpmu_check wire analysis analysis/doctor analysis/merge attach collect/agents collect/profile collect/session
                     collect/settings parser privileged privsep store views/flame views/html views/text views/top)
