vmperf_library(LINKS base diagnose probe io model perf vpmu_check wire analysis collect/trace privsep system::uv)
