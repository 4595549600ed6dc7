/* Which hypervisor or cloud a machine runs on, and how that one gives a guest a vPMU. */
#pragma once

#include "model/facts.h"

enum platform_id {
    PLATFORM_UNKNOWN,
    PLATFORM_BARE_METAL,
    PLATFORM_KVM,
    PLATFORM_QEMU_KVM,
    PLATFORM_QEMU_TCG,
    PLATFORM_QEMU_HVF,
    PLATFORM_OPENSTACK,
    PLATFORM_KUBEVIRT,
    PLATFORM_FIRECRACKER,
    PLATFORM_CLOUD_HYPERVISOR,
    PLATFORM_VMWARE,
    PLATFORM_HYPER_V,
    PLATFORM_AZURE,
    PLATFORM_WSL2,
    PLATFORM_XEN,
    PLATFORM_VIRTUALBOX,
    PLATFORM_PARALLELS,
    PLATFORM_APPLE,
    PLATFORM_AWS,
    PLATFORM_GCE,
    PLATFORM_CLOUD, /* any other that rents out VMs */
    PLATFORM_GVISOR,
    PLATFORM_COUNT,
};

enum platform_control {
    CONTROL_KVM_HOST, /* several possible causes on a KVM host, which look the same from inside */
    CONTROL_SETTING,  /* one setting, or the instance type */
    CONTROL_NONE,
};

struct platform {
    enum platform_id id;
    enum platform_control control;
    const char *name;      /* as in JSON */
    const char *title;     /* for a sentence */
    const char *fix;       /* for no vPMU at all */
    const char *event_fix; /* for a vPMU that lacks an event; or NULL */
};

/* `vmm` is the VMM that the host sees, as in struct vmm_facts; it may be empty. */
const struct platform *platform_recognise(const struct machine_facts *machine, const char *vmm);
/* The provider behind PLATFORM_CLOUD; NULL on any other platform. */
const char *platform_cloud_name(const struct machine_facts *machine);
