vmperf_import_bpf()
vmperf_library(LINKS base ebpf history io model perf privileges probe parser privileged/discover privsep resources system::bpf)

# The programs take what they need of the kernel's layout as data, so one object serves every architecture and kernel.
vmperf_embed_bpf(exits_object exits.bpf.c
    "vmperf will count exits from perf's ring buffer only, which costs guests more and can lose their reasons")
vmperf_embed_bpf(steal_object steal.bpf.c "vmperf will not be able to attribute steal")
vmperf_embed_bpf(storage_object storage.bpf.c "vmperf will not see who uses the host's disks")
vmperf_embed_bpf(cpu_counters_object cpu_counters.bpf.c "vmperf will count no host events")
