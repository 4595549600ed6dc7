#include "analysis/columns.h"

#include <math.h>

#include "analysis/derived.h"
#include "base/text.h"

static double measured(uint64_t value)
{
    return value == UNMEASURED ? NAN : (double)value;
}

static double vcpu_cpus(const struct vm_snapshot *vm)
{
    return derived_ratio(vm->host.vcpu_run_ns, vm_snapshot_timed_ns(vm));
}

static double vmm_cpus(const struct vm_snapshot *vm)
{
    return derived_ratio(vm->host.vmm_run_ns, vm_snapshot_timed_ns(vm));
}

static double steal(const struct vm_snapshot *vm)
{
    return vm->vm.vcpus ? derived_ratio(vm->host.vcpu_wait_ns, vm_snapshot_timed_ns(vm)) / vm->vm.vcpus : NAN;
}

static double throttled(const struct vm_snapshot *vm)
{
    return vm->has_host ? derived_ratio(vm->host.throttled_ns, vm->span_ns) : NAN;
}

static double exit_rate(const struct vm_snapshot *vm)
{
    return vm->has_exits ? derived_per_second(vm->exits.total, vm->span_ns) : NAN;
}

/*
 * The time from an exit to the next entry includes any wait for a host CPU, which is steal and not the exit's
 * cost. Which exits the waits fell in is not known, so all are taken off, though never down to less than what
 * the exits typically took. That makes it an estimate once the waits matter.
 */
static uint64_t overhead_ns(const struct vm_snapshot *vm, bool *estimate)
{
    uint64_t elapsed_ns = UNMEASURED, typical_ns = 0;
    VEC_EACH(reason, &vm->exits.reasons) {
        if (reason->time_ns == UNMEASURED)
            continue;
        bool idle = exit_reason_is_idle(reason->name);
        elapsed_ns = quantity_add(elapsed_ns, idle ? 0 : reason->time_ns);
        uint64_t median_ns = idle ? UNMEASURED : exit_reason_percentile(reason, 0.5);
        if (median_ns != UNMEASURED)
            typical_ns =
                quantity_add(typical_ns, median_ns * MIN(reason->count, reason->time_ns / median_ns));
    }
    uint64_t wait_ns = vm->has_host && vm->host.vcpu_wait_ns != UNMEASURED ? vm->host.vcpu_wait_ns : 0;
    bool wait_unknown =
        vm->has_host && (vm->host.vcpu_wait_ns == UNMEASURED || vm->host.untimed_ns > vm->span_ns / 20);
    *estimate = elapsed_ns != UNMEASURED && (wait_unknown || wait_ns > elapsed_ns / 20);
    return elapsed_ns == UNMEASURED ? UNMEASURED : MAX(quantity_rise(wait_ns, elapsed_ns), typical_ns);
}

static double exit_overhead(const struct vm_snapshot *vm)
{
    if (!vm->has_exits || !vm->vm.vcpus || vm->exits.lost)
        return NAN;
    bool estimate;
    return derived_ratio(overhead_ns(vm, &estimate), vm->span_ns) / vm->vm.vcpus;
}

static double guest_ipc(const struct vm_snapshot *vm)
{
    event_count_vec events = {0};
    derived_host_events(&vm->host, true, &events);
    double ipc = derived_ipc(&events);
    VEC_FREE(&events);
    return ipc;
}

static double event_rate(const struct target_snapshot *target, const char *generic)
{
    VEC_EACH(event, &target->events)
        if (derived_event_is(event->name, generic))
            return derived_per_second(event->count.value, target->span_ns);
    return NAN;
}

static double target_exit_rate(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    const struct target_exits *exits = exits_find_target(&vm->exits, target->name);
    return exits ? derived_per_second(exit_reasons_total(&exits->reasons), vm->span_ns) : NAN;
}

static const struct column columns[COLUMN_COUNT] = {
    [COLUMN_VCPU_CPUS] = {"vcpu_cpus", "CPU", UNIT_CPUS, "host CPUs that the vCPUs used"},
    [COLUMN_VMM_CPUS] = {"vmm_cpus", "VMM", UNIT_CPUS, "host CPUs that the VMM's other threads used"},
    [COLUMN_STEAL] = {"steal", "STEAL", UNIT_SHARE, "share of the vCPUs' time spent waiting for a host CPU"},
    [COLUMN_THROTTLED] = {"throttled", "THROT", UNIT_CPUS,
                          "host CPUs withheld by the quota of the VM's cgroup"},
    [COLUMN_EXIT_RATE] = {"exit_rate", "EXITS/s", UNIT_PER_SECOND, "exits a second"},
    [COLUMN_EXIT_OVERHEAD] = {"exit_overhead", "INEXIT", UNIT_SHARE,
                              "share of the vCPUs' time spent in exits, idle ones and steal apart"},
    [COLUMN_GUEST_IPC] = {"guest_ipc", "IPC", UNIT_RATIO,
                          "instructions per cycle in guest mode, seen from the host"},
    [COLUMN_PROCESSES] = {"processes", "PROCS", UNIT_COUNT, "processes in the target"},
    [COLUMN_THREADS] = {"threads", "THREADS", UNIT_COUNT, "threads in the target"},
    [COLUMN_TARGET_CPUS] = {"cpus", "CPU", UNIT_CPUS, "vCPUs that the target used, stolen time included"},
    [COLUMN_TARGET_IPC] = {"ipc", "IPC", UNIT_RATIO, "instructions per cycle"},
    [COLUMN_SWITCH_RATE] = {"switch_rate", "CSW/s", UNIT_PER_SECOND, "context switches a second"},
    [COLUMN_FAULT_RATE] = {"fault_rate", "FAULT/s", UNIT_PER_SECOND, "page faults a second"},
    [COLUMN_TARGET_EXIT_RATE] = {"target_exit_rate", "EXITS/s", UNIT_PER_SECOND,
                                 "exits a second while the target was running"},
};

const struct column *column_get(enum column_id id)
{
    return &columns[id];
}

double column_value(enum column_id id, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    switch (id) {
    case COLUMN_VCPU_CPUS:
        return vcpu_cpus(vm);
    case COLUMN_VMM_CPUS:
        return vmm_cpus(vm);
    case COLUMN_STEAL:
        return steal(vm);
    case COLUMN_THROTTLED:
        return throttled(vm);
    case COLUMN_EXIT_RATE:
        return exit_rate(vm);
    case COLUMN_EXIT_OVERHEAD:
        return exit_overhead(vm);
    case COLUMN_GUEST_IPC:
        return guest_ipc(vm);
    case COLUMN_PROCESSES:
        return measured(target->processes);
    case COLUMN_THREADS:
        return measured(target->threads);
    case COLUMN_TARGET_CPUS:
        return derived_ratio(target->cpu_ns, target->span_ns);
    case COLUMN_TARGET_IPC:
        return derived_ipc(&target->events);
    case COLUMN_SWITCH_RATE:
        return event_rate(target, "context-switches");
    case COLUMN_FAULT_RATE:
        return event_rate(target, "page-faults");
    case COLUMN_TARGET_EXIT_RATE:
        return target_exit_rate(vm, target);
    case COLUMN_COUNT:
        break;
    }
    return NAN;
}

static bool is_scaled_part_of_ipc(const char *name, const struct count *count)
{
    return count->status == EVENT_SCALED &&
           (derived_event_is(name, "instructions") || derived_event_is(name, "cycles"));
}

bool column_is_estimate(enum column_id id, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    bool scaled = false;
    if (id == COLUMN_EXIT_OVERHEAD) {
        overhead_ns(vm, &scaled);
    } else if (id == COLUMN_GUEST_IPC) {
        VEC_EACH(event, &vm->host.events)
            scaled |= is_scaled_part_of_ipc(event->name, &event->guest);
    } else if (id == COLUMN_TARGET_IPC) {
        VEC_EACH(event, &target->events)
            scaled |= is_scaled_part_of_ipc(event->name, &event->count);
    }
    return scaled && !isnan(column_value(id, vm, target));
}

static void format_scaled(double value, bool whole, char text[COLUMN_TEXT_SIZE])
{
    static const char *const suffixes[] = {"", "k", "M", "G", "T", "P", "E"};
    size_t step = 0;
    for (; value >= (step ? 999.95 : 9999.5) && step + 1 < ARRAY_COUNT(suffixes); step++)
        value /= 1000;
    bool has_decimal = step || (!whole && value > 0 && value < 99.95);
    if (!step && has_decimal && value < 0.05)
        text_copy(text, COLUMN_TEXT_SIZE, "<0.1");
    else if (value >= 9999.5)
        text_copy(text, COLUMN_TEXT_SIZE, ">999E");
    else
        text_format(text, COLUMN_TEXT_SIZE, "%.*f%s", has_decimal, value, suffixes[step]);
}

const char *column_format(enum column_unit unit, double value, char text[COLUMN_TEXT_SIZE])
{
    if (!isfinite(value))
        text_copy(text, COLUMN_TEXT_SIZE, "-");
    else if (unit == UNIT_SHARE && value >= 99.99)
        text_copy(text, COLUMN_TEXT_SIZE, ">9999%");
    else if (unit == UNIT_SHARE)
        text_format(text, COLUMN_TEXT_SIZE, "%.1f%%", value * 100);
    else if ((unit == UNIT_CPUS || unit == UNIT_RATIO) && value < 9999)
        text_format(text, COLUMN_TEXT_SIZE, "%.2f", value);
    else
        format_scaled(value, unit == UNIT_COUNT, text);
    return text;
}
