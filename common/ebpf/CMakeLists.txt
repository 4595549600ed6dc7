vmperf_import_bpf()
vmperf_library(LINKS base system::bpf)
