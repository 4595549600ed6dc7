vmperf_library(LINKS base diagnose probe vpmu_check wire server system)
