vmperf_import_bpf()
vmperf_library(LINKS base ebpf io model perf count/budget count/target count/times system tasks system::bpf system::uv)
vmperf_embed_bpf(counting_object counting.bpf.c "the agent will count with per-task events, which cost more")
