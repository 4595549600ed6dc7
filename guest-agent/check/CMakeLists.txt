vmperf_library(LINKS base model diagnose probe vpmu_check wire server system)
