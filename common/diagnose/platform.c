#include "diagnose/platform.h"

#include "base/text.h"

#define PLATFORM(id, ...) [PLATFORM_##id] = {PLATFORM_##id, __VA_ARGS__}

static const struct platform platforms[PLATFORM_COUNT] = {
    PLATFORM(UNKNOWN, CONTROL_KVM_HOST, "unknown", "the hypervisor",
             "if this is a VM, ask whoever runs its hypervisor to turn the virtual PMU on.", NULL),
    PLATFORM(BARE_METAL, CONTROL_NONE, "bare-metal", "this machine",
             "a newer kernel may know this CPU; or the firmware may have a setting that hides the PMU.",
             NULL),
    PLATFORM(KVM, CONTROL_KVM_HOST, "kvm", "KVM",
             "ask whoever runs the host to turn the VMM's virtual PMU on.", NULL),
    PLATFORM(QEMU_KVM, CONTROL_KVM_HOST, "qemu-kvm", "QEMU/KVM",
             "if the VM's CPU is the cause, start the VM with -cpu host or pmu=on (libvirt: <features><pmu "
             "state='on'/>; Proxmox: CPU type host), then power it off and on.",
             NULL),
    PLATFORM(QEMU_TCG, CONTROL_NONE, "qemu-tcg", "QEMU's emulation",
             "use KVM (-accel kvm) on a real machine: an emulated CPU has no real counters.",
             "use KVM (-accel kvm) on a real machine: an emulated CPU has no real counters."),
    PLATFORM(QEMU_HVF, CONTROL_NONE, "qemu-hvf", "QEMU with Apple's hypervisor",
             "no setting is known that turns one on.", NULL),
    PLATFORM(
        OPENSTACK, CONTROL_KVM_HOST, "openstack", "OpenStack",
        "use a flavor with hw:pmu=true, or an image with hw_pmu=true, and resize or rebuild the instance.",
        NULL),
    PLATFORM(KUBEVIRT, CONTROL_KVM_HOST, "kubevirt", "KubeVirt",
             "\"model: host-passthrough\" under spec.domain.cpu may turn it on, after a restart of the VM. "
             "Real-time VMs have it off.",
             NULL),
    PLATFORM(FIRECRACKER, CONTROL_NONE, "firecracker", "Firecracker",
             "there is none on Intel or arm64; on AMD a vPMU may be possible. Count from the host instead.",
             NULL),
    PLATFORM(
        CLOUD_HYPERVISOR, CONTROL_KVM_HOST, "cloud-hypervisor", "Cloud Hypervisor",
        "on arm64 it gives a vPMU whenever the host can, so check the host; the same may be true on x86.",
        NULL),
    PLATFORM(VMWARE, CONTROL_SETTING, "vmware", "VMware",
             "ask the hypervisor's administrator to set vpmc.enable = \"TRUE\" while the VM is powered off; "
             "nothing inside the guest helps. It needs ESXi 5.1 and hardware version 9 or later, and an EVC "
             "cluster may forbid it.",
             NULL),
    PLATFORM(HYPER_V, CONTROL_SETTING, "hyper-v", "Hyper-V",
             "stop the VM, and on the Hyper-V host run: Set-VMProcessor NAME -Perfmon @(\"pmu\")", NULL),
    PLATFORM(AZURE, CONTROL_NONE, "azure", "Azure", "no setting is known that turns one on.", NULL),
    PLATFORM(WSL2, CONTROL_SETTING, "wsl2", "WSL2",
             "it needs Windows 11. In .wslconfig set hardwarePerformanceCounters=true (the default on x86), "
             "then run: wsl --shutdown",
             NULL),
    PLATFORM(
        XEN, CONTROL_SETTING, "xen", "Xen",
        "boot Xen itself with vpmu=on and without watchdog on its command line. Xen advises against that "
        "in production.",
        NULL),
    PLATFORM(VIRTUALBOX, CONTROL_NONE, "virtualbox", "VirtualBox", "no setting is known that turns one on.",
             NULL),
    PLATFORM(PARALLELS, CONTROL_SETTING, "parallels", "Parallels",
             "stop the VM, and on the Mac run: prlctl set VM --pmu-virt on", NULL),
    PLATFORM(APPLE, CONTROL_NONE, "apple", "Apple's Virtualization framework",
             "no setting is known that turns one on.", NULL),
    PLATFORM(AWS, CONTROL_SETTING, "aws", "Amazon EC2",
             "change the instance type: small sizes of generation 7 or later, and of 6g, have a basic set of "
             "events; sizes of a whole socket or more, and metal instances, have every event.",
             "small sizes have a basic set of events only: choose a size of a whole socket or more, or a "
             "metal instance."),
    PLATFORM(
        GCE, CONTROL_SETTING, "gce", "Google Compute Engine",
        "create the VM with --performance-monitoring-unit=standard (cache events need enhanced). Only some "
        "machine series have it.",
        "create the VM with --performance-monitoring-unit=enhanced, which cache events need. Only some "
        "machine series have it."),
    PLATFORM(CLOUD, CONTROL_SETTING, "cloud", "the cloud provider",
             "only the provider can turn it on: ask which of its machine types have a vPMU. A bare-metal "
             "machine has a PMU of its own.",
             "ask the provider which of its machine types offer that event."),
    PLATFORM(GVISOR, CONTROL_NONE, "gvisor", "gVisor", "there is none inside gVisor: use another runtime.",
             NULL),
};

static bool dmi_has(const struct machine_facts *machine, const char *text)
{
    return strstr(machine->dmi_vendor, text) || strstr(machine->dmi_product, text);
}

/* These run QEMU, and some do not hide it, but a tenant cannot change its options. */
const char *platform_cloud_name(const struct machine_facts *machine)
{
    static const struct {
        const char *mark, *name;
    } clouds[] = {
        {"Akamai", "Akamai"},
        {"Alibaba Cloud", "Alibaba Cloud"},
        {"DigitalOcean", "DigitalOcean"},
        {"Exoscale", "Exoscale"},
        {"Hetzner", "Hetzner"},
        {"HUAWEICLOUD", "Huawei Cloud"},
        {"Linode", "Linode"},
        {"OracleCloud", "Oracle Cloud"},
        {"Scaleway", "Scaleway"},
        {"Tencent Cloud", "Tencent Cloud"},
        {"UpCloud", "UpCloud"},
        {"Vultr", "Vultr"},
        {"Yandex", "Yandex Cloud"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(clouds); i++)
        if (dmi_has(machine, clouds[i].mark) || strstr(machine->dmi_asset_tag, clouds[i].mark))
            return clouds[i].name;
    return NULL;
}

static enum platform_id by_dmi(const struct machine_facts *machine)
{
    static const struct {
        const char *text;
        enum platform_id id;
    } marks[] = {
        {"Amazon EC2", PLATFORM_AWS},
        {"Google Compute Engine", PLATFORM_GCE},
        {"OpenStack", PLATFORM_OPENSTACK},
        {"KubeVirt", PLATFORM_KUBEVIRT},
        {"Cloud Hypervisor", PLATFORM_CLOUD_HYPERVISOR},
        {"VMware", PLATFORM_VMWARE},
        {"innotek GmbH", PLATFORM_VIRTUALBOX},
        {"VirtualBox", PLATFORM_VIRTUALBOX},
        {"Parallels", PLATFORM_PARALLELS},
        {"Apple Virtualization", PLATFORM_APPLE},
        {"QEMU", PLATFORM_QEMU_KVM},
    };
    if (platform_cloud_name(machine) && machine->hypervisor_flag != 0)
        return PLATFORM_CLOUD;
    for (size_t i = 0; i < ARRAY_COUNT(marks); i++)
        if (dmi_has(machine, marks[i].text))
            return marks[i].id;
    if (dmi_has(machine, "Microsoft Corporation") && dmi_has(machine, "Virtual Machine"))
        return PLATFORM_HYPER_V;
    /* The instance types that run on Xen. */
    return strstr(machine->dmi_bios, "amazon") ? PLATFORM_AWS : PLATFORM_UNKNOWN;
}

static enum platform_id by_other_signs(const struct machine_facts *machine)
{
    if (text_equal(machine->hypervisor_type, "xen") || text_after(machine->hypervisor, "XenVMM"))
        return PLATFORM_XEN;
    if (text_equal(machine->acpi_oem, "FIRECK"))
        return PLATFORM_FIRECRACKER;
    if (text_equal(machine->acpi_oem, "CLOUDH"))
        return PLATFORM_CLOUD_HYPERVISOR;
    if (machine->qemu_device_tree == 1 || text_after(machine->acpi_oem, "BOCHS"))
        return PLATFORM_QEMU_KVM;
    if (text_equal(machine->hypervisor, "VMwareVMware"))
        return PLATFORM_VMWARE;
    if (text_equal(machine->hypervisor, "Microsoft Hv"))
        return PLATFORM_HYPER_V;
    if (text_equal(machine->hypervisor, "KVMKVMKVM") || machine->kvm_services == 1)
        return PLATFORM_KVM;
    /* arm64 has no hypervisor flag, but few arm64 guests can run VMs of their own. */
    if (machine->hypervisor_flag == 0 || (machine->hypervisor_flag == FACT_UNKNOWN && machine->kvm == 1))
        return PLATFORM_BARE_METAL;
    return PLATFORM_UNKNOWN;
}

/* On arm64, QEMU gives this product name under every accelerator but KVM, and it emulates no CPU of Apple's.
 */
static bool is_under_apples_hypervisor(const struct machine_facts *machine)
{
    return text_equal(machine->cpu_vendor, "0x61") && machine->kvm_services != 1 &&
           (text_equal(machine->dmi_product, "QEMU Virtual Machine") ||
            (machine->qemu_device_tree == 1 && machine->kvm_services == 0));
}

/* QEMU's own arm64 CPU has the implementer 0. */
static bool is_emulated(const struct machine_facts *machine)
{
    return text_equal(machine->hypervisor, "TCGTCGTCGTCG") ||
           text_equal(machine->dmi_product, "QEMU Virtual Machine") ||
           (text_equal(machine->cpu_vendor, "0x00") && machine->kvm_services == 0);
}

static enum platform_id from_inside(const struct machine_facts *machine)
{
    if (machine->software == OPEN_ENODEV)
        return PLATFORM_GVISOR;
    if (strcasestr(machine->kernel, "microsoft") || strstr(machine->kernel, "WSL"))
        return PLATFORM_WSL2;
    if (is_under_apples_hypervisor(machine))
        return PLATFORM_QEMU_HVF;
    if (is_emulated(machine))
        return PLATFORM_QEMU_TCG;
    /* DMI first: some hypervisors show another's signature in CPUID. */
    enum platform_id id = by_dmi(machine);
    if (id == PLATFORM_UNKNOWN)
        id = by_other_signs(machine);
    if (id == PLATFORM_HYPER_V && text_equal(machine->dmi_asset_tag, "7783-7084-3265-9085-8269-3286-77"))
        return PLATFORM_AZURE;
    return id;
}

const struct platform *platform_recognise(const struct machine_facts *machine, const char *vmm)
{
    enum platform_id id = from_inside(machine);
    /* The host knows the VMM and that it uses KVM, but not who manages it. */
    if (!vmm[0] || id == PLATFORM_OPENSTACK || id == PLATFORM_KUBEVIRT || id == PLATFORM_GVISOR)
        return &platforms[id];
    if (text_equal(vmm, "qemu"))
        return &platforms[PLATFORM_QEMU_KVM];
    if (text_equal(vmm, "firecracker"))
        return &platforms[PLATFORM_FIRECRACKER];
    if (text_equal(vmm, "cloud-hypervisor"))
        return &platforms[PLATFORM_CLOUD_HYPERVISOR];
    bool on_kvm = id == PLATFORM_QEMU_KVM || id == PLATFORM_FIRECRACKER || id == PLATFORM_CLOUD_HYPERVISOR;
    return &platforms[on_kvm ? id : PLATFORM_KVM];
}
