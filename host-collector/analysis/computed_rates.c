#include "analysis/computed_rates.h"

#include <math.h>

#include "analysis/derived.h"
#include "analysis/exit_overhead.h"

static struct rate_value exactly(double value)
{
    return (struct rate_value){value, false};
}

static struct rate_value ipc_of(const event_count_vec *events)
{
    struct derived_figure ipc;
    return derived_ipc(events, &ipc) ? (struct rate_value){ipc.value, ipc.estimate} : exactly(NAN);
}

static struct rate_value event_rate(const struct target_snapshot *target, const char *generic)
{
    VEC_EACH(event, &target->events)
        if (derived_event_is(event, generic))
            return (struct rate_value){derived_per_second(event->count.value, target->span_ns),
                                       event->count.status == EVENT_SCALED};
    return exactly(NAN);
}

struct rate_value rate_of_exits(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    (void)target;
    return exactly(vm->has_exits ? derived_per_second(vm->exits.total, vm_snapshot_exits_ns(vm)) : NAN);
}

struct rate_value rate_of_exit_overhead(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    (void)target;
    if (!vm->has_exits || !vm->vm.vcpus || vm->exits.lost)
        return exactly(NAN);
    struct exit_overhead overhead = exit_overhead_of(vm);
    return (struct rate_value){derived_ratio(overhead.time_ns, vm_snapshot_exits_ns(vm)) / vm->vm.vcpus,
                               overhead.is_estimate};
}

struct rate_value rate_of_guest_ipc(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    (void)target;
    event_count_vec events = {0};
    derived_host_events(&vm->host, HOST_MODE_GUEST, &events);
    struct rate_value ipc = ipc_of(&events);
    VEC_FREE(&events);
    return ipc;
}

struct rate_value rate_of_ipc(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    (void)vm;
    return ipc_of(&target->events);
}

struct rate_value rate_of_switches(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    (void)vm;
    return event_rate(target, "context-switches");
}

struct rate_value rate_of_faults(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    (void)vm;
    return event_rate(target, "page-faults");
}

struct rate_value rate_of_target_exits(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    const struct target_exits *exits = exits_find_target(&vm->exits, target->name);
    return exactly(exits ? derived_per_second(exit_reasons_total(&exits->reasons), vm_snapshot_exits_ns(vm))
                         : NAN);
}
