vmperf_import_bpf()
vmperf_library(LINKS base io model perf probe libvirt privileged/discover privsep system::bpf)
# The program reads no structure of the kernel's, so one object serves every architecture and kernel.
vmperf_embed_bpf(exits_object exits.bpf.c
    "vmperf will count exits from perf's ring buffer only, which costs guests more and can lose their reasons")
