#include "analysis/merge/neighbours.h"

#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "base/text.h"

#define LEAST_HELD_CPUS 0.02
/* Of the neighbour's active time. A target that the user chose is known to be the busiest only with half. */
#define LEAST_SHARE_OF_TOP 0.2
#define LEAST_SHARE_OF_CHOSEN 0.5

const struct list_row *neighbour_of(const struct vm_snapshot *vm)
{
    const struct list_row *holder = culprit_of_steal(vm);
    return holder && holder->kind == ROW_VM && derived_ratio(holder->amount, vm->span_ns) >= LEAST_HELD_CPUS
               ? holder
               : NULL;
}

static const struct target_snapshot *find_busiest(const struct vm_snapshot *vm)
{
    const struct target_snapshot *busiest = NULL;
    uint64_t most_ns = 0, ran_ns = vm->delays.ns[CAUSE_own_work];
    VEC_EACH(target, &vm->targets) {
        uint64_t own_ns = target->delays.ns[CAUSE_own_work];
        if (target->kind != TARGET_ALL && own_ns > most_ns &&
            derived_ratio(own_ns, ran_ns) >=
                (target->kind == TARGET_TOP ? LEAST_SHARE_OF_TOP : LEAST_SHARE_OF_CHOSEN)) {
            most_ns = own_ns;
            busiest = target;
        }
    }
    return busiest;
}

void neighbours_note(struct vm_snapshot *vm, const struct snapshot *others)
{
    const struct list_row *holder = neighbour_of(vm);
    for (size_t i = 0; holder && i < others->vms.count; i++) {
        const struct vm_snapshot *other = &others->vms.items[i];
        const struct target_snapshot *busiest = other->vm.pid == holder->id ? find_busiest(other) : NULL;
        if (!busiest)
            continue;
        struct list_row row = {ROW_GUEST_PROCESS, holder->id, .amount = holder->amount};
        TEXT_COPY(row.name, busiest->name);
        list_add(&vm->neighbours, &row, LIST_ROWS_MAX);
    }
}
