vmperf_library()
