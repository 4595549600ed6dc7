#include "probe/gather.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/utsname.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "perf/cpu_model.h"

enum {
    /* The lines that matter come early in the boot. */
    LOG_RECORDS_MAX = 4096,
    ACPI_OEM_OFFSET = 10,
    ACPI_OEM_SIZE = 6,
};

#if defined(__x86_64__)
static void copy_signature(char *text, uint32_t first, uint32_t second, uint32_t third)
{
    const uint32_t words[] = {first, second, third, 0};
    text_clean(text, FACT_TEXT_SIZE, (const char *)words);
}

static void read_cpuid(struct machine_facts *machine)
{
    uint32_t a, b, c, d;
    TEXT_CLEAN(machine->cpu_vendor, perf_cpu_model()->vendor);
    machine->cpu_family = perf_cpu_model()->family;
    machine->cpu_model = perf_cpu_model()->model;
    __cpuid(1, a, b, c, d);
    machine->hypervisor_flag = c >> 31;
    if (!machine->hypervisor_flag)
        return;
    __cpuid(0x40000000, a, b, c, d);
    copy_signature(machine->hypervisor, b, c, d);
    /* When KVM presents Hyper-V's signature for Windows guests, its own moves to this leaf. */
    __cpuid(0x40000100, a, b, c, d);
    char second[FACT_TEXT_SIZE];
    copy_signature(second, b, c, d);
    if (text_equal(second, "KVMKVMKVM"))
        TEXT_COPY(machine->hypervisor, second);
}
#else
static void read_cpuid(struct machine_facts *machine)
{
    char midr[32];
    if (file_read_line(midr, sizeof midr, "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1"))
        TEXT_FORMAT(machine->cpu_vendor, "0x%02llx", strtoull(midr, NULL, 16) >> 24 & 0xff);
}
#endif

void gather_cpu(struct machine_facts *machine)
{
    struct utsname names;
    if (uname(&names) == 0) {
        TEXT_CLEAN(machine->architecture, names.machine);
        TEXT_CLEAN(machine->kernel, names.release);
    }
    read_cpuid(machine);
}

static void read_text(char text[FACT_TEXT_SIZE], const char *root, const char *path)
{
    char raw[FACT_TEXT_SIZE];
    if (file_read_line(raw, sizeof raw, "%s%s", root, path))
        text_clean(text, FACT_TEXT_SIZE, raw);
}

static DIR *open_directory(const char *root, const char *path)
{
    char whole[PATH_MAX];
    return TEXT_FORMAT(whole, "%s%s", root, path) ? opendir(whole) : NULL;
}

/* Other VMMs copy QEMU's "linux,dummy-virt", but not its configuration device. */
static int64_t has_qemu_device_tree(const char *root)
{
    AUTO_CLOSEDIR DIR *nodes = open_directory(root, "/sys/firmware/devicetree/base");
    if (!nodes)
        return FACT_UNKNOWN;
    for (const struct dirent *node; (node = readdir(nodes));)
        if (text_after(node->d_name, "fw-cfg"))
            return true;
    return false;
}

/* The device through which such a guest asks for attestation. Without its driver, the kernel's log tells. */
static void find_confidential_device(const char *root, struct machine_facts *machine)
{
    if (file_exists("%s/sys/class/misc/sev-guest", root))
        TEXT_COPY(machine->confidential, "AMD SEV-SNP");
    else if (file_exists("%s/sys/class/misc/tdx_guest", root))
        TEXT_COPY(machine->confidential, "Intel TDX");
}

void gather_identity(const char *root, struct machine_facts *machine)
{
    read_text(machine->dmi_vendor, root, "/sys/class/dmi/id/sys_vendor");
    read_text(machine->dmi_product, root, "/sys/class/dmi/id/product_name");
    read_text(machine->dmi_bios, root, "/sys/class/dmi/id/bios_version");
    read_text(machine->dmi_asset_tag, root, "/sys/class/dmi/id/chassis_asset_tag");
    read_text(machine->hypervisor_type, root, "/sys/hypervisor/type");
    machine->qemu_device_tree = has_qemu_device_tree(root);
    find_confidential_device(root, machine);

    char header[ACPI_OEM_OFFSET + ACPI_OEM_SIZE + 1];
    if (file_read(header, sizeof header, "%s/sys/firmware/acpi/tables/FACP", root) > ACPI_OEM_OFFSET)
        TEXT_CLEAN(machine->acpi_oem, header + ACPI_OEM_OFFSET);
}

static void count_core_pmus(const char *root, struct machine_facts *machine)
{
    static const char devices[] = "/sys/bus/event_source/devices";
    AUTO_CLOSEDIR DIR *pmus = open_directory(root, devices);
    if (!pmus)
        return;
    machine->core_pmus = 0;
    /* For other names: a core PMU has a `cpus` file, and an uncore PMU has `cpumask`. */
    for (const struct dirent *pmu; (pmu = readdir(pmus));)
        machine->core_pmus += text_equal(pmu->d_name, "cpu") || text_after(pmu->d_name, "armv") ||
                              file_exists("%s%s/%s/cpus", root, devices, pmu->d_name);
    machine->hybrid =
        file_exists("%s%s/cpu_core", root, devices) && file_exists("%s%s/cpu_atom", root, devices);
}

void gather_settings(const char *root, struct machine_facts *machine)
{
    int64_t value;
    if (file_read_number(&value, "%s/proc/sys/kernel/perf_event_paranoid", root))
        machine->paranoid = value;
    if (file_read_number(&value, "%s/proc/sys/kernel/nmi_watchdog", root))
        machine->nmi_watchdog = value != 0;
    count_core_pmus(root, machine);
    /* /dev/kvm may be a leftover, or hidden from a container. */
    if (file_exists("%s/sys/class/misc", root))
        machine->kvm = file_exists("%s/sys/class/misc/kvm", root);
}

/* SME alone is the encryption of a machine's own memory, and not a confidential VM. */
static void parse_confidential(struct machine_facts *machine, const char *text)
{
    static const char *const kinds[] = {"Intel TDX", "AMD SEV-SNP", "AMD SEV-ES", "AMD SEV"};
    const char *features = strstr(text, "Memory Encryption Features active:");
    for (size_t i = 0; features && !machine->confidential[0] && i < ARRAY_COUNT(kinds); i++)
        if (strstr(features, strchr(kinds[i], ' ')))
            TEXT_COPY(machine->confidential, kinds[i]);
    if (text_after(text, "RME: Using RSI"))
        TEXT_COPY(machine->confidential, "Arm CCA");
}

/* A record is "PRIORITY,SEQUENCE,TIME,FLAGS;TEXT". */
static void parse_log_record(struct machine_facts *machine, const char *record)
{
    const char *sequence = strchr(record, ','), *text = strchr(record, ';');
    if (!sequence || !text++)
        return;
    /* A missing line means something only if the log still has its first record. */
    if (text_after(sequence, ",0,") && text_equal(machine->architecture, "aarch64"))
        machine->kvm_services = false;
    if (strstr(text, "KVM: hypervisor services detected"))
        machine->kvm_services = true;
    parse_confidential(machine, text);
    if (text_after(text, "Performance Events:") || text_after(text, "hw perfevents:"))
        TEXT_CLEAN(machine->kernel_log, text);
}

void gather_kernel_log(const char *root, struct machine_facts *machine)
{
    char buffer[8192];
    TEXT_FORMAT(buffer, "%s/dev/kmsg", root);
    AUTO_CLOSE int fd = open(buffer, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    for (int i = 0; fd >= 0 && i < LOG_RECORDS_MAX && !machine->kernel_log[0]; i++) {
        ssize_t size = read(fd, buffer, sizeof buffer - 1);
        if (size <= 0)
            return;
        buffer[size] = '\0';
        char *rest = buffer;
        for (const char *record; (record = strsep(&rest, "\n"));)
            parse_log_record(machine, record);
    }
}
