vmperf_import_bpf()
vmperf_library(LINKS base ebpf perf profile/unwind system system::bpf)
# libbpf adapts the program to the running kernel, so one object serves every architecture.
vmperf_embed_bpf(sleep_object sleep.bpf.c "the agent will refuse vmperf profile --off-cpu")
