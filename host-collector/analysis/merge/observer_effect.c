#include "analysis/merge/observer_effect.h"

#include "analysis/derived.h"
#include "analysis/figures.h"
#include "base/clock.h"
#include "base/text.h"

#define LEAST_COST_NS (20 * NS_PER_MS)
/* In a guest that is nearly idle, anything is a large share of its busy time. */
#define OBSERVER_SHARE 0.05
#define OBSERVER_LEAST_CPUS 0.02
/* Lowering --overhead is advised when it bounds this share of the cost. */
#define LEAST_SHARE_BUDGETED 0.5

static bool counts_per_task(const struct vm_snapshot *vm)
{
    VEC_EACH(target, &vm->targets)
        if (target->method == COUNTING_PER_TASK)
            return true;
    return false;
}

/* For an agent that reports no budgeted part. Its --overhead bounds only the reads of shared counters. */
static const char *find_remedy_by_events(const struct vm_snapshot *vm)
{
    bool hardware = false;
    VEC_EACH(target, &vm->targets)
        VEC_EACH(event, &target->events)
            hardware |= event->count.value != UNMEASURED && event->meaning.hardware;
    if (!hardware)
        return "a longer -I, or fewer targets and events, costs less";
    return counts_per_task(vm)
               ? "with per-task counting, hardware events are expensive: leave them out with -e "
                 "task-clock,context-switches,page-faults"
               : "a lower --overhead costs less";
}

static const char *find_remedy(const struct vm_snapshot *vm)
{
    if (vm->guest.overhead_budgeted_ns == UNMEASURED)
        return find_remedy_by_events(vm);
    if (derived_ratio(vm->guest.overhead_budgeted_ns, vm->guest.overhead_guest_ns) >= LEAST_SHARE_BUDGETED)
        return "a lower --overhead costs less";
    if (counts_per_task(vm))
        return "per-task counting costs at every context switch, and method_reason says why it is in use";
    return "a longer -I, or fewer targets, costs less";
}

void observer_effect_judge(struct vm_snapshot *vm)
{
    double share = derived_ratio(vm->guest.overhead_guest_ns, vm->guest.guest_busy_ns);
    if (!(share > OBSERVER_SHARE) || vm->guest.overhead_guest_ns < LEAST_COST_NS ||
        figure_rate(FIGURE_overhead_guest_ns, vm, NULL) < OBSERVER_LEAST_CPUS)
        return;
    char cost[TEXT_NUMBER_SIZE];
    struct finding *finding = vm_snapshot_add_finding(vm, "observer-effect");
    TEXT_FORMAT(finding->message, "measuring took about %s, or %.0f%% of the guest's busy time; %s",
                text_duration(vm->guest.overhead_guest_ns, cost), 100 * MIN(share, 1), find_remedy(vm));
}