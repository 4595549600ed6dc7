#include "analysis/snapshot.h"

#include "analysis/exit_sums.h"
#include "analysis/figures.h"
#include "base/text.h"

void process_snapshots_deinit(process_snapshot_vec *rows)
{
    VEC_EACH(row, rows)
        VEC_FREE(&row->events);
    VEC_FREE(rows);
}

void target_snapshot_deinit(struct target_snapshot *target)
{
    process_snapshots_deinit(&target->by_process);
    process_snapshots_deinit(&target->by_thread);
    lists_release(target->lists, TARGET_LIST_COUNT);
    VEC_FREE(&target->events);
}

void target_snapshot_set_unread(struct target_snapshot *target)
{
    target->span_ns = UNMEASURED;
    FIGURES_EACH(figure, SHOWN_IN_DATA, true)
        *figure_in_snapshot(figure, target) = UNMEASURED;
}

void vm_snapshot_deinit(struct vm_snapshot *vm)
{
    VEC_EACH(target, &vm->targets)
        target_snapshot_deinit(target);
    VEC_FREE(&vm->targets);
    VEC_FREE(&vm->host.events);
    VEC_FREE(&vm->host.by_vcpu);
    lists_release(vm->host.lists, HOST_LIST_COUNT);
    lists_release(vm->guest.lists, GUEST_LIST_COUNT);
    exits_deinit(&vm->exits);
    VEC_FREE(&vm->neighbours);
    VEC_FREE(&vm->findings);
}

void snapshot_deinit(struct snapshot *snapshot)
{
    VEC_EACH(vm, &snapshot->vms)
        vm_snapshot_deinit(vm);
    VEC_FREE(&snapshot->vms);
}

static void unshare_rows(process_snapshot_vec *rows)
{
    VEC_UNSHARE(rows);
    VEC_EACH(row, rows)
        VEC_UNSHARE(&row->events);
}

void vm_snapshot_copy(struct vm_snapshot *copy, const struct vm_snapshot *vm)
{
    *copy = *vm;
    VEC_UNSHARE(&copy->targets);
    VEC_EACH(target, &copy->targets) {
        VEC_UNSHARE(&target->events);
        lists_unshare(target->lists, TARGET_LIST_COUNT);
        unshare_rows(&target->by_process);
        unshare_rows(&target->by_thread);
    }
    VEC_UNSHARE(&copy->host.events);
    VEC_UNSHARE(&copy->host.by_vcpu);
    lists_unshare(copy->host.lists, HOST_LIST_COUNT);
    lists_unshare(copy->guest.lists, GUEST_LIST_COUNT);
    exit_sums_copy(&copy->exits, &vm->exits);
    VEC_UNSHARE(&copy->neighbours);
    VEC_UNSHARE(&copy->findings);
}

void snapshot_copy(struct snapshot *copy, const struct snapshot *snapshot)
{
    VEC_EACH(vm, &snapshot->vms)
        vm_snapshot_copy(VEC_ADD(&copy->vms), vm);
}

struct target_snapshot *vm_snapshot_target(const struct vm_snapshot *vm, const char *name)
{
    VEC_EACH(target, &vm->targets)
        if (text_equal(target->name, name))
            return target;
    return NULL;
}

struct event_count *event_counts_find(const event_count_vec *events, const char *name)
{
    VEC_EACH(event, events)
        if (text_equal(event->name, name))
            return event;
    return NULL;
}

struct event_count event_count_of(const struct event_spec *spec)
{
    struct event_count event = {.meaning = event_name_meaning(spec->name),
                                .unit = spec->unit,
                                .is_for_other_cpu = spec->is_for_other_cpu};
    event_name_key(spec->name, event.name);
    if (event.unit.scale == (double)event_unit_factor(&event.unit))
        event.unit.scale = 0;
    return event;
}

struct finding *vm_snapshot_add_finding(struct vm_snapshot *vm, const char *code)
{
    struct finding *finding = VEC_ADD(&vm->findings);
    finding->code = code;
    return finding;
}
