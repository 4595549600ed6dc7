vmperf_import_bpf()
vmperf_library(LINKS base io model perf tasks system system::bpf system::uv)
# The program takes the kernel's layout as data, so one object serves every kernel and architecture.
vmperf_embed_bpf(counting_object counting.bpf.c "the agent will count with per-task events, which cost more")
