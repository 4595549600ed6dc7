/* The causes that keep a whole VM from the host's CPUs. */
#include "analysis/causes/explain.h"
#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "base/text.h"

static void explain_crowd(struct cause *cause, const struct host_snapshot *host)
{
    size_t vms = 0;
    uint64_t held_ns = 0;
    VEC_EACH(holder, &host->waited_for) {
        vms += holder->kind == ROW_VM;
        held_ns += holder->kind == ROW_VM ? holder->amount : 0;
    }
    if (vms > 1 && held_ns >= host->vcpu_wait_ns / 2) {
        TEXT_APPEND(cause->message, ", held by %zu other VMs of which none stands out", vms);
        TEXT_COPY(cause->advice, "move some VMs to another host");
    } else if (host->waited_for.is_measured) {
        TEXT_COPY(cause->advice, "look at the host's load; no single holder of its CPUs stands out");
    } else {
        TEXT_COPY(cause->advice, "to see what holds its CPUs, measure as root on the VM's host, and give "
                                 "--attribute-steal when you record");
    }
}

void explain_host_contention(struct cause *cause, struct subject subject)
{
    static const char *const remedies[ROW_KIND_COUNT] = {
        [ROW_VM] = "pin the two VMs to different host CPUs, or move one of them to another host",
        [ROW_PROCESS] = "keep that process off the VM's host CPUs, or lower its priority",
        [ROW_KERNEL] =
            "keep the host's interrupts and kernel work off the VM's CPUs, and check the CPUs' idle states",
        [ROW_OWN_VCPU] = "let the VM use as many host CPUs as it has vCPUs",
        [ROW_OWN_VMM] = "pin the VMM's emulator and I/O threads to other host CPUs than the vCPUs"};
    const struct vm_snapshot *vm = subject.vm;
    char waited[TEXT_NUMBER_SIZE], ran[TEXT_NUMBER_SIZE], text[CULPRIT_TEXT_SIZE];
    if (vm->delays.span_ns)
        cause_add_evidence(cause, "the vCPUs waited %s for a host CPU, and ran for %s",
                           text_duration(vm->delays.ns[CAUSE_host_contention], waited),
                           text_duration(vm->host.vcpu_run_ns, ran));
    else
        cause_add_evidence(cause,
                           "the hypervisor reports it as steal, which can also be a CPU quota on the VM");
    const struct list_row *holder = culprit_of_steal(vm);
    if (!holder || !remedies[holder->kind]) {
        explain_crowd(cause, &vm->host);
        return;
    }
    cause_blame(cause, row_kind_name(holder->kind), holder->name, holder->id);
    TEXT_APPEND(cause->message, ", held by %s", culprit_describe(holder, text));
    cause_add_evidence(cause, "%s of that wait was for %s", text_duration(holder->amount, waited), text);
    cause_name_neighbours_process(cause, vm, holder, ROW_GUEST_PROCESS);
    TEXT_COPY(cause->advice, holder->kind == ROW_PROCESS && name_is_vmperf(holder->name)
                                 ? "measure fewer VMs at once, or with a longer -I"
                                 : remedies[holder->kind]);
}

void explain_host_throttled(struct cause *cause, struct subject subject)
{
    char throttled[TEXT_NUMBER_SIZE], ran[TEXT_NUMBER_SIZE];
    cause_blame(cause, row_kind_name(ROW_QUOTA), "", 0);
    if (subject.vm->delays.span_ns)
        cause_add_evidence(cause, "the vCPUs were throttled for %s, and ran for %s",
                           text_duration(subject.vm->delays.ns[CAUSE_host_throttled], throttled),
                           text_duration(subject.vm->host.vcpu_run_ns, ran));
    cause_cite_quotas(cause, &subject.vm->host.cpu_quotas);
    TEXT_COPY(cause->advice,
              "raise the quota: cpu.max of the VM's cgroup, <cputune> in libvirt, or cpulimit in Proxmox");
}

void explain_paused(struct cause *cause, struct subject subject)
{
    bool is_paused = subject.vm->vm.state == VM_STATE_PAUSED;
    cause_add_evidence(cause, "the VMM had stopped the vCPUs, and %s",
                       is_paused ? "had not resumed them at the end" : "then resumed them");
    TEXT_FORMAT(
        cause->advice,
        "%sfind what paused it in its manager's log: a snapshot, a backup, a migration or a full disk can",
        is_paused ? "resume it, and " : "");
}
