/* The cause `exits`, with the kernel's names for reasons put in plain words. */
#include "analysis/causes/device_exits.h"
#include "analysis/causes/explain.h"
#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "analysis/exit_overhead.h"
#include "analysis/figures.h"
#include "base/text.h"

static const char *reason_in_words(const char *name)
{
    static const char *const words[][2] = {
        {"io", "port I/O"},
        {"io_instruction", "port I/O"},
        {"ept_misconfig", "access to a device"},
        {"cpuid", "the cpuid instruction"},
        {"msr", "access to model-specific registers"},
        {"msr_read", "access to model-specific registers"},
        {"msr_write", "access to model-specific registers"},
        {"sys64", "access to system registers"},
        {"rdpmc", "reading performance counters"},
        {"pause", "spinning on locks"},
        {"pause_instruction", "spinning on locks"},
        {"external_interrupt", "the host's interrupts"},
        {"interrupt", "the host's interrupts"},
        {"irq", "the host's interrupts"},
        {"hvc64", "hypercalls"},
        {"vmcall", "hypercalls"},
        {"hypercall", "hypercalls"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        if (text_equal(words[i][0], name))
            return words[i][1];
    return exit_reason_is_fault(name) ? "page faults on the guest's memory, or access to a device" : name;
}

static void cite_target(struct cause *cause, const struct exits *exits, const struct exit_reason *worst)
{
    VEC_EACH(target, &exits->by_target) {
        const struct exit_reason *own = exit_reasons_find(&target->reasons, worst->name);
        if (own && own->count > worst->count / 2) {
            cause_add_evidence(cause, "%.0f%% of those came while %s was running",
                               100 * derived_ratio(own->count, worst->count), target->name);
            return;
        }
    }
}

static void name_device(struct cause *cause, const struct vm_snapshot *vm, const struct device_exits *device)
{
    cause_blame(cause, row_kind_name(ROW_DEVICE), device->words, 0);
    TEXT_APPEND(cause->culprit.name, " (%s)", device->name);
    TEXT_APPEND(cause->message, ", above all for %s", device->words);
    cause_add_evidence(cause, "%.0f%% of the exits were for that device",
                       100 * derived_ratio(device->count, MAX(vm->exits.total, device->count)));
    cite_target(cause, &vm->exits, device->reason);
    TEXT_FORMAT(cause->advice, "%s; ", device->advice);
}

static void name_worst(struct cause *cause, const struct vm_snapshot *vm, const struct exit_reason *worst)
{
    const struct list_row *access = culprit_of_exits(worst);
    char text[CULPRIT_TEXT_SIZE];
    if (access)
        cause_blame(cause, row_kind_name(ROW_DEVICE), culprit_describe(access, text), 0);
    TEXT_APPEND(cause->message, ", above all for %s", access ? text : reason_in_words(worst->name));
    cause_add_evidence(cause, "%.0f%% of the exits were of that kind",
                       100 * derived_ratio(worst->count, MAX(vm->exits.total, MAX(worst->count, 1))));
    cite_target(cause, &vm->exits, worst);
    if (!access && exit_reason_is_fault(worst->name) && vm->host.page_ins == UNMEASURED)
        TEXT_COPY(cause->advice, "check whether the host swaps this VM's memory; ");
}

void explain_exits(struct cause *cause, struct subject subject)
{
    const struct vm_snapshot *vm = subject.vm;
    struct exit_overhead overhead = exit_overhead_of(vm);
    const struct exit_reason *worst = exit_worst_reason(vm, &overhead);
    char rate[TEXT_NUMBER_SIZE], time[TEXT_NUMBER_SIZE];
    double per_second = derived_per_second(overhead.count + vm->exits.lost, vm_snapshot_exits_ns(vm));
    cause_add_evidence(cause, "%s exits a second, other than idle ones, %s %s",
                       text_thousands(per_second > 0 ? (uint64_t)MIN(per_second, 1e18) : 0, rate),
                       overhead.time_ns == UNMEASURED ? "were not timed, and may have taken"
                                                      : "took at least",
                       text_duration(vm->delays.ns[CAUSE_exits], time));
    struct device_exits device = device_exits_find(vm);
    if (device.words)
        name_device(cause, vm, &device);
    else if (worst)
        name_worst(cause, vm, worst);
    if (exit_blocked_ns(vm) > 0)
        cause_add_evidence(cause, "the vCPUs slept in those exits for at least %s",
                           text_duration(exit_blocked_ns(vm), time));
    TEXT_APPEND(cause->advice, "this shows who causes the exits");
    cause_suggest(cause, subject, "stat", " --exits detail --attribute-exits");
}
