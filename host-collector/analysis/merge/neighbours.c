#include "analysis/merge/neighbours.h"

#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "base/text.h"

#define LEAST_HELD_CPUS 0.02
/* Of the neighbour's active time. A target that the user chose is known to be the busiest only with half. */
#define LEAST_SHARE_OF_TOP 0.2
#define LEAST_SHARE_OF_CHOSEN 0.5

const struct list_row *neighbour_of(const struct vm_snapshot *vm, enum row_kind resource)
{
    const struct list_row *holder = resource == ROW_DEVICE ? culprit_of_storage(vm) : culprit_of_steal(vm);
    if (!holder || holder->kind != ROW_VM)
        return NULL;
    uint64_t lost_ns = resource == ROW_DEVICE ? vm->delays.ns[CAUSE_io_wait] : holder->amount;
    return derived_ratio(lost_ns, vm->span_ns) >= LEAST_HELD_CPUS ? holder : NULL;
}

static const char *find_busiest(const struct vm_snapshot *vm)
{
    const char *busiest = NULL;
    uint64_t most_ns = 0, ran_ns = vm->delays.ns[CAUSE_own_work];
    VEC_EACH(target, &vm->targets) {
        uint64_t own_ns = target->delays.ns[CAUSE_own_work];
        if (target->kind != TARGET_ALL && own_ns > most_ns &&
            derived_ratio(own_ns, ran_ns) >=
                (target->kind == TARGET_TOP ? LEAST_SHARE_OF_TOP : LEAST_SHARE_OF_CHOSEN)) {
            most_ns = own_ns;
            busiest = target->name;
        }
    }
    return busiest;
}

static const char *find_disk_user(const struct vm_snapshot *vm)
{
    const struct list_row *user = vm->guest.disk_users.items;
    return vm->guest.disk_users.count &&
                   derived_ratio(user->amount, vm->guest.disk_bytes) >= LEAST_SHARE_OF_TOP
               ? user->name
               : NULL;
}

void neighbours_note(struct vm_snapshot *vm, const struct snapshot *others, enum row_kind resource)
{
    const struct list_row *holder = neighbour_of(vm, resource);
    for (size_t i = 0; holder && i < others->vms.count; i++) {
        const struct vm_snapshot *other = &others->vms.items[i];
        const char *busiest = other->vm.pid != holder->id ? NULL
                              : resource == ROW_DEVICE    ? find_disk_user(other)
                                                          : find_busiest(other);
        if (!busiest)
            continue;
        struct list_row row = {resource, holder->id, .amount = holder->amount};
        TEXT_COPY(row.name, busiest);
        list_add(&vm->neighbours, &row, LIST_ROWS_MAX);
    }
}
