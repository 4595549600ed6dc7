vmperf_library(LINKS base diagnose io model perf probe vpmu_check wire analysis collect/trace privileged
                     privsep system::uv)
