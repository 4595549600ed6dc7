vmperf_library(LINKS base budget diagnose probe vpmu_check wire server)
