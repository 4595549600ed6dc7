vmperf_library(LINKS base model system::pfm Threads::Threads)
