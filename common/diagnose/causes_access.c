/* Why an event does not open. */
#include <inttypes.h>
#include <stdarg.h>

#include "base/text.h"
#include "diagnose/causes.h"
#include "diagnose/outcome.h"
#include "diagnose/qemu_cpu.h"

#define FIX(...) TEXT_APPEND(diagnosis->fix, __VA_ARGS__)

void causes_set(struct diagnosis *diagnosis, enum vpmu_status status, const char *reason, const char *format,
                ...)
{
    char cause[2 * DIAGNOSIS_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(cause, sizeof cause, format, arguments);
    va_end(arguments);
    TEXT_COPY(diagnosis->cause, cause);
    TEXT_COPY(diagnosis->reason, reason);
    diagnosis->status = status;
}

static bool is_filtered(const struct machine_facts *machine, enum open_result result)
{
    if (result == OPEN_SIGSYS || (machine->seccomp == 1 && machine->filtered == 1))
        return true;
    /* A filter may check the arguments, and so may have let our test call through. */
    return machine->seccomp == 1 && (result == OPEN_EPERM || result == OPEN_ENOSYS);
}

void causes_denied(const struct facts *facts, const struct event_facts *event, struct diagnosis *diagnosis)
{
    const struct machine_facts *machine = rules_subject(facts);
    const char *runner = facts->scope == SCOPE_VM ? "the agent" : "it";
    enum open_result result = event ? event->open : machine->software;
    bool unprivileged = machine->privileged != 1 && result == OPEN_EACCES;
    if (is_filtered(machine, result)) {
        causes_set(diagnosis, VPMU_DENIED, "seccomp",
                   "a seccomp filter blocks perf_event_open, so the state of the PMU is not known.");
        FIX("allow the call. In a container: --cap-add PERFMON (or SYS_ADMIN). In a systemd unit: "
            "SystemCallFilter=perf_event_open.");
    } else if (unprivileged && !event && machine->paranoid > 2) {
        causes_set(diagnosis, VPMU_DENIED, "paranoid",
                   "kernel.perf_event_paranoid is %" PRId64
                   ", which prevents ordinary users from counting, so the state of the PMU is not known.",
                   machine->paranoid);
        FIX("run %s as root; or let users count their own processes: sysctl kernel.perf_event_paranoid=2",
            runner);
    } else if (unprivileged && event && (event->kind == KIND_OTHER || event->kind == KIND_NONZERO) &&
               machine->paranoid >= 2) {
        causes_set(diagnosis, VPMU_DENIED, "paranoid",
                   "kernel.perf_event_paranoid is %" PRId64
                   ", which lets ordinary users count user mode only, and %s "
                   "needs more.",
                   machine->paranoid, event->name);
        FIX("run %s as root, or count user mode only (:u); or: sysctl kernel.perf_event_paranoid=1", runner);
    } else {
        causes_set(diagnosis, VPMU_DENIED, "not-permitted",
                   "%s is refused (%s), but no seccomp filter or sysctl explains it.",
                   event ? event->name : "even a software event", open_result_names[result]);
        if (machine->privileged != 1)
            FIX("run %s as root. If that does not help, ", runner);
        FIX("a security module such as SELinux, or a sandbox, may forbid it: see the audit log.");
    }
}

void causes_no_perf_events(struct diagnosis *diagnosis)
{
    causes_set(diagnosis, VPMU_ABSENT, "kernel-no-perf-events", "the kernel has no perf_event_open.");
    FIX("boot a kernel that was built with CONFIG_PERF_EVENTS.");
}

static bool host_lacks_pmu(const struct machine_facts *host)
{
    if (host->software != OPEN_OK)
        return host->core_pmus == 0;
    return outcome_alone(machine_facts_event(host, "cycles")) == OUTCOME_MISSING &&
           outcome_alone(machine_facts_event(host, "instructions")) == OUTCOME_MISSING;
}

static void explain_host_without_pmu(const struct machine_facts *host, struct diagnosis *diagnosis)
{
    const struct platform *outer = platform_recognise(host, "");
    if (outer->id == PLATFORM_BARE_METAL || outer->id == PLATFORM_UNKNOWN) {
        causes_set(diagnosis, VPMU_ABSENT, "host-no-pmu",
                   "the host itself has no PMU, so it cannot give guests a vPMU.");
        FIX("no setting of a VM on it helps. For the host: %s", outer->fix);
        return;
    }
    causes_set(diagnosis, VPMU_ABSENT, "host-no-pmu",
               "the host is itself a guest of %s and has no PMU, so it cannot give guests a vPMU.",
               outer->title);
    FIX("no setting of a VM on it helps: the host needs a PMU from the outer hypervisor. There: %s",
        outer->fix);
    diagnosis->needs_power_cycle = outer->control != CONTROL_NONE;
}

bool causes_host_has_no_pmu(const struct facts *facts, struct diagnosis *diagnosis)
{
    if (!facts->has_host || !host_lacks_pmu(&facts->host.machine))
        return false;
    explain_host_without_pmu(&facts->host.machine, diagnosis);
    return true;
}

/* KVM clears enable_pmu by itself on a host with no PMU or a hybrid one, so those come first. */
bool causes_host_gives_none(const struct facts *facts, struct diagnosis *diagnosis)
{
    const struct host_facts *host = &facts->host;
    if (!facts->has_host)
        return false;
    if (causes_host_has_no_pmu(facts, diagnosis))
        return true;
    if (host->machine.hybrid == 1) {
        causes_set(diagnosis, VPMU_ABSENT, "host-hybrid-cpu",
                   "the host has a hybrid Intel CPU, on which KVM gives no vPMU.");
        FIX("there is none. Count each VM from the host instead, with --host-events.");
    } else if (host->enable_pmu == 0) {
        causes_set(diagnosis, VPMU_ABSENT, "host-pmu-disabled", "the host's kvm module has enable_pmu=N.");
        FIX("remove enable_pmu from /etc/modprobe.d and the kernel's command line, stop every VM, and reload "
            "the kvm modules.");
        diagnosis->needs_power_cycle = true;
    } else if (facts->scope == SCOPE_HOST && host->machine.kvm == 0) {
        causes_set(diagnosis, VPMU_ABSENT, "host-no-kvm",
                   "the host has a PMU, but KVM is not running on it.");
        FIX("turn virtualization on in the firmware or the outer hypervisor; on x86 load kvm_intel or "
            "kvm_amd. "
            "To check this machine's own counters instead: vmperf check --local");
    } else {
        return false;
    }
    return true;
}

static void add_platform_fix(struct diagnosis *diagnosis)
{
    diagnosis->needs_power_cycle = true;
    if (diagnosis->platform->id != PLATFORM_QEMU_KVM)
        FIX(" Under %s: %s", diagnosis->platform->title, diagnosis->platform->fix);
}

static void explain_platform(const struct machine_facts *machine, struct diagnosis *diagnosis)
{
    const struct platform *platform = diagnosis->platform;
    if (platform->id == PLATFORM_BARE_METAL)
        causes_set(diagnosis, VPMU_ABSENT, "no-pmu-driver",
                   "no hypervisor was detected, and the kernel offers no PMU for this CPU.");
    else if (platform->id == PLATFORM_CLOUD)
        causes_set(diagnosis, VPMU_ABSENT, "hypervisor-setting", "%s gives this VM no vPMU.",
                   platform_cloud_name(machine));
    else if (platform->control == CONTROL_NONE)
        causes_set(diagnosis, VPMU_ABSENT, "platform-unsupported", "%s gives this machine no vPMU.",
                   platform->title);
    else if (platform->id == PLATFORM_AWS && text_equal(machine->dmi_vendor, "Amazon EC2"))
        causes_set(diagnosis, VPMU_ABSENT, "hypervisor-setting", "%s gives this %s instance no vPMU.",
                   platform->title, machine->dmi_product);
    else
        causes_set(diagnosis, VPMU_ABSENT, "hypervisor-setting", "%s gives this VM no vPMU.",
                   platform->title);
    FIX("%s", platform->fix);
    diagnosis->needs_power_cycle = platform->control == CONTROL_SETTING;
}

bool causes_vmm_gives_none(const struct facts *facts, struct diagnosis *diagnosis)
{
    if (!facts->has_host)
        return false;
    if (diagnosis->platform->id == PLATFORM_FIRECRACKER &&
        !text_equal(facts->host.machine.cpu_vendor, "AuthenticAMD")) {
        explain_platform(&facts->guest, diagnosis);
        return true;
    }
    const char *option = facts->vm.cpu_option;
    bool x86 = text_equal(facts->host.machine.architecture, "x86_64");
    enum qemu_pmu pmu = text_equal(facts->vm.vmm, "qemu") ? qemu_cpu_pmu(option, x86) : QEMU_PMU_ON;
    if (pmu == QEMU_PMU_ON)
        return false;
    if (pmu == QEMU_PMU_SWITCHED_OFF) {
        causes_set(diagnosis, VPMU_ABSENT, "vmm-pmu-off", "the VM runs with pmu=off in its -cpu option.");
        FIX("change pmu=off to pmu=on (libvirt: <pmu state='on'/>), then power the VM off and on.");
    } else {
        if (option[0])
            causes_set(diagnosis, VPMU_ABSENT, "vmm-cpu-model",
                       "the VM runs with \"-cpu %.*s\", which has no PMU.", (int)strcspn(option, ","),
                       option);
        else
            causes_set(diagnosis, VPMU_ABSENT, "vmm-cpu-model",
                       "the VM runs with no -cpu option, and QEMU's default CPU has no PMU.");
        FIX("use -cpu host, or add pmu=on to -cpu (libvirt: <pmu state='on'/>; Proxmox: CPU type host), then "
            "power the VM off and on. This limits migration to hosts with similar CPUs.");
    }
    add_platform_fix(diagnosis);
    return true;
}

void causes_absent(const struct facts *facts, struct diagnosis *diagnosis)
{
    const struct platform *platform = diagnosis->platform;
    if (platform->id != PLATFORM_GVISOR &&
        (causes_host_gives_none(facts, diagnosis) || causes_vmm_gives_none(facts, diagnosis)))
        return;
    if (facts->guest.confidential[0]) {
        causes_set(diagnosis, VPMU_ABSENT, "confidential-vm",
                   "this is a confidential VM (%s), and it has no vPMU.", facts->guest.confidential);
        FIX("such VMs often have none by design. Ask whoever runs the host whether it can give one, or "
            "measure in "
            "an ordinary VM. Software events and cpu-clock profiles work without it.");
    } else if (platform->control != CONTROL_KVM_HOST) {
        explain_platform(&facts->guest, diagnosis);
    } else if (facts->has_host && text_equal(facts->vm.vmm, "qemu")) {
        causes_set(diagnosis, VPMU_ABSENT, "not-exposed",
                   "the guest has no PMU, but nothing was found on the host or in the VM's -cpu option that "
                   "turns it off.");
        FIX("the guest's kernel may lack the driver: see its log. Or another of QEMU's options, such as "
            "-global "
            "or an old machine type, may turn the PMU off.");
    } else if (facts->has_host) {
        causes_set(diagnosis, VPMU_ABSENT, "not-exposed",
                   "the guest has no PMU, but nothing was found on the host that turns it off.");
        FIX("%s", platform->fix);
    } else {
        causes_set(
            diagnosis, VPMU_ABSENT, "not-exposed",
            "this machine has no PMU, and the cause cannot be seen from inside. Under KVM it may be the VM's "
            "CPU model, pmu=off, kvm.enable_pmu=N, a hybrid CPU, or a host with no PMU of its own.");
        FIX("on a KVM host, \"vmperf check --vm NAME\" names the cause. Otherwise: %s", platform->fix);
        diagnosis->needs_power_cycle = true;
    }
}

static bool is_amd_before_zen4(const struct machine_facts *machine)
{
    int64_t model = machine->cpu_model;
    bool zen3 =
        machine->cpu_family == 0x19 && model >= 0 && (model < 0x10 || (model >= 0x20 && model < 0x60));
    return text_equal(machine->cpu_vendor, "AuthenticAMD") && machine->cpu_family > 0 &&
           (machine->cpu_family < 0x19 || zen3);
}

void causes_missing_event(const struct facts *facts, const struct event_facts *event,
                          struct diagnosis *diagnosis)
{
    const struct machine_facts *machine = facts->scope == SCOPE_HOST ? &facts->host.machine : &facts->guest;
    const struct platform *platform = diagnosis->platform;
    const char *name = event ? event->name : "what was asked for";
    const struct event_facts *on_host =
        facts->has_host ? machine_facts_event(&facts->host.machine, name) : NULL;
    if (event && event->kind == KIND_SOFTWARE) {
        causes_set(diagnosis, VPMU_PARTIAL, "event-missing", "the kernel does not count %s.", name);
        FIX("it needs no vPMU; a newer kernel may have it.");
    } else if (event && event->open == OPEN_ENXIO) {
        causes_set(diagnosis, VPMU_PARTIAL, "no-extra-register",
                   "%s needs an extra register, such as Intel's offcore response, that a vPMU does not have.",
                   name);
        FIX("there is none. For the last-level cache, count cache-references and cache-misses.");
    } else if (text_equal(name, "ref-cycles") && is_amd_before_zen4(machine)) {
        causes_set(diagnosis, VPMU_PARTIAL, "cpu-lacks-event",
                   "AMD CPUs before Zen 4 have no ref-cycles, in a VM or outside one.");
        FIX("there is none. Count cycles or task-clock instead.");
    } else if (platform->id == PLATFORM_BARE_METAL ||
               (facts->scope == SCOPE_VM && on_host && facts->host.machine.software == OPEN_OK &&
                on_host->open != OPEN_UNKNOWN_NAME && outcome_alone(on_host) == OUTCOME_MISSING)) {
        causes_set(diagnosis, VPMU_PARTIAL, "cpu-lacks-event", "the %s does not count %s%s.",
                   facts->scope == SCOPE_VM ? "host's own PMU" : "PMU", name,
                   facts->scope == SCOPE_VM ? ", so its guests cannot either" : "");
        FIX("there is none on this machine. Choose another event.");
    } else {
        causes_set(
            diagnosis, VPMU_PARTIAL, "event-missing",
            "there is a vPMU, but it does not offer %s: the CPU may lack it, or the hypervisor may mask it.",
            name);
        FIX("%s", platform->event_fix ? platform->event_fix
                                      : "choose another event; or ask whoever runs the hypervisor whether it "
                                        "masks events, or hides the host's CPU model.");
        diagnosis->needs_power_cycle = platform->event_fix != NULL;
    }
}
