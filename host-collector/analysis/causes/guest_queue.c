#include "analysis/causes/guest_queue.h"

#include <math.h>

#include "analysis/culprits.h"
#include "analysis/figures.h"
#include "base/text.h"

/* A guest is saturated with less than this share of its CPUs idle, and less than this many. */
#define SPARE_SHARE 0.1
#define SPARE_CPUS 0.5

double guest_idle_cpus(const struct vm_snapshot *vm)
{
    double idle = figure_rate(FIGURE_guest_idle_ns, vm, NULL),
           busy = figure_rate(FIGURE_guest_busy_ns, vm, NULL);
    return isnan(idle) && vm->vm.vcpus && !isnan(busy) ? fmax(vm->vm.vcpus - busy, 0) : idle;
}

bool guest_is_saturated(const struct vm_snapshot *vm)
{
    double idle = guest_idle_cpus(vm);
    return idle < SPARE_CPUS && idle < SPARE_SHARE * (idle + figure_rate(FIGURE_guest_busy_ns, vm, NULL));
}

bool target_is_confined(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    uint64_t waited_ns = quantity_add(target->queued_ns, target->guest_throttled_ns);
    return quantity_or_zero(target->queued_confined_ns) > waited_ns / 2 && guest_idle_cpus(vm) >= SPARE_CPUS;
}

/* An older agent does not say, so only the name can tell. */
bool holder_is_own(const struct list_row *holder, const struct target_snapshot *target)
{
    uint64_t own_ns = holder->figures[HOLDER_OWN_NS];
    return own_ns == UNMEASURED ? text_equal(holder->name, target->name) : own_ns >= holder->amount / 2;
}

struct guest_queue guest_queue_of(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    double queued = (double)quantity_or_zero(target->queued_ns), others = 0, own = 0, ours = 0;
    double idle = (double)quantity_or_zero(target->queued_idle_ns);
    VEC_EACH(holder, &target->waited_for)
        if (holder->kind == ROW_GUEST_PROCESS)
            *(name_is_vmperf(holder->name)    ? &ours
              : holder_is_own(holder, target) ? &own
                                              : &others) += (double)holder->amount;
    /* The holders of one reading can be those of an earlier one's wait as well. */
    double seen = others + own + ours + idle, factor = seen > queued ? queued / seen : 1;
    double rest = fmax(queued - seen, 0);
    bool is_short = guest_is_saturated(vm) || target_is_confined(vm, target);
    return (struct guest_queue){.contention = factor * others + (is_short ? factor * own + rest : 0),
                                .ordinary = factor * (ours + (is_short ? 0 : own)),
                                .on_idle_cpu = factor * idle,
                                .unexplained = is_short ? 0 : rest};
}
