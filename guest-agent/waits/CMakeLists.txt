vmperf_import_bpf()
vmperf_library(LINKS base ebpf io model perf stacks profile profile/aggregate profile/unwind symbols system tasks system::bpf system::uv)
vmperf_embed_bpf(waits_object waits.bpf.c "the agent will not see waits for locks and for other services")
