/* The causes `host-memory` and `guest-memory`. */
#include "analysis/causes/explain.h"
#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "base/text.h"

/* The shares of a machine's memory from which a holder is named. A host's memory is there for its VMs. */
#define LEAST_OF_VM 0.4
#define LEAST_OF_PROCESS 0.2
#define LEAST_OF_BALLOON 0.2

static double share_held(const struct list_row *holder)
{
    return derived_ratio(holder->figures[MEMORY_HELD_BYTES], holder->figures[MEMORY_TOTAL_BYTES]);
}

static const struct list_row *find_holder(const struct list *holders, enum row_kind kind, double least_share)
{
    VEC_EACH(holder, holders)
        if (holder->kind == kind && share_held(holder) >= least_share)
            return holder;
    return NULL;
}

static void blame_holder(struct cause *cause, const struct list_row *holder, const char *machine)
{
    char text[CULPRIT_TEXT_SIZE], held[TEXT_NUMBER_SIZE], total[TEXT_NUMBER_SIZE];
    cause_blame(cause, row_kind_name(holder->kind), holder->name, holder->id);
    TEXT_APPEND(cause->message, ", while %s holds %s of the %s's %s", culprit_describe(holder, text),
                text_bytes(holder->figures[MEMORY_HELD_BYTES], held), machine,
                text_bytes(holder->figures[MEMORY_TOTAL_BYTES], total));
}

/* Returns false unless a limit was reached for much of the time that was lost. */
static bool blame_limit(struct cause *cause, const struct list *limits, const char *kind, uint64_t span_ns)
{
    const struct list_row *limit = limits->items;
    if (!limits->count || limit->amount < MIN(cause->ns, span_ns) / 3)
        return false;
    char size[TEXT_NUMBER_SIZE], cgroup[CULPRIT_TEXT_SIZE];
    bool is_high = limit->figures[MEMORY_HIGH_BYTES] != UNMEASURED;
    cause_blame(cause, kind, limit->name, 0);
    TEXT_APPEND(
        cause->message, ", because %s is at its %s of %s", culprit_describe(limit, cgroup),
        is_high ? "memory.high" : "memory.max",
        text_bytes(quantity_or_zero(limit->figures[is_high ? MEMORY_HIGH_BYTES : MEMORY_MAX_BYTES]), size));
    return true;
}

void explain_host_memory(struct cause *cause, struct subject subject)
{
    const struct vm_snapshot *vm = subject.vm;
    char number[TEXT_NUMBER_SIZE], lost[TEXT_NUMBER_SIZE];
    if (vm->delays.ns[CAUSE_host_memory])
        cause_add_evidence(cause, "the vCPUs spent %s in the host's page faults",
                           text_duration(vm->delays.ns[CAUSE_host_memory], lost));
    if (vm->host.page_ins != UNMEASURED)
        cause_add_evidence(cause, "the host read %s of the VM's pages back",
                           text_thousands(vm->host.page_ins, number));
    const struct list_row *holder = find_holder(&vm->host.memory_holders, ROW_PROCESS, LEAST_OF_PROCESS);
    holder = holder ? holder : find_holder(&vm->host.memory_holders, ROW_VM, LEAST_OF_VM);
    if (blame_limit(cause, &vm->host.memory_limits, row_kind_name(ROW_LIMIT), vm->span_ns)) {
        TEXT_COPY(cause->advice,
                  "raise that limit above the VM's size: MemoryMax= of its unit, or <memtune> in libvirt");
    } else if (holder) {
        blame_holder(cause, holder, "host");
        TEXT_COPY(cause->advice, holder->kind == ROW_VM
                                     ? "move one of the two VMs to another host, or give them less memory"
                                     : "limit that process's memory, or move it to another machine");
    } else {
        TEXT_COPY(
            cause->advice,
            "check the host's free memory and the VM's memory limit; move VMs away if the host is full");
    }
}

static bool is_targets_own(const struct list_row *process, const struct target_snapshot *target)
{
    VEC_EACH(thread, &target->by_thread)
        if (thread->pid == process->id)
            return true;
    const char *label = text_after(process->name, target->kind == TARGET_POD ? POD_LABEL : CONTAINER_LABEL);
    return text_equal(process->name, target->name) ||
           (label && (target->kind == TARGET_POD || target->kind == TARGET_CONTAINER) &&
            text_ends_with(label, target->argument));
}

void explain_guest_memory(struct cause *cause, struct subject subject)
{
    const struct guest_snapshot *guest = &subject.vm->guest;
    const struct target_snapshot *target = subject.target;
    char bytes[TEXT_NUMBER_SIZE], time[TEXT_NUMBER_SIZE];
    if (quantity_or_zero(guest->refault_bytes))
        cause_add_evidence(cause, "the guest read %s again that it had swapped out or dropped from its cache",
                           text_bytes(guest->refault_bytes, bytes));
    if (quantity_or_zero(target->blocked_ns) > cause->ns / 4)
        cause_add_evidence(cause, "the kernel made its threads sleep for %s",
                           text_duration(target->blocked_ns, time));
    const struct list_row *balloon = find_holder(&guest->memory_holders, ROW_BALLOON, LEAST_OF_BALLOON);
    const struct list_row *process = find_holder(&guest->memory_holders, ROW_GUEST_PROCESS, LEAST_OF_PROCESS);
    if (blame_limit(cause, &target->memory_limits, row_kind_name(ROW_CGROUP), target->span_ns)) {
        TEXT_COPY(cause->advice,
                  "raise that limit: MemoryMax= or MemoryHigh= of the unit, or the container's memory limit");
    } else if (balloon) {
        cause->layer = LAYER_VMM;
        blame_holder(cause, balloon, "guest");
        TEXT_COPY(cause->advice,
                  "deflate the balloon: raise the VM's current memory, or its minimum in Proxmox");
    } else if (process && !is_targets_own(process, target)) {
        blame_holder(cause, process, "guest");
        TEXT_FORMAT(cause->advice, "limit the memory of %s, or give the VM more memory", process->name);
    } else {
        TEXT_COPY(cause->advice, "give the VM more memory, or have it use less");
    }
}
