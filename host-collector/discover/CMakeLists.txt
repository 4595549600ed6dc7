vmperf_library(discover
    SOURCES discovery.c kvm_events.c qemu_arguments.c qemu_options.c vm_describe.c vm_descriptors.c vm_names.c
            vmm_arguments.c vmm_root.c
    LINKS base io model system::jansson)
