#include "analysis/guest_findings.h"

#include "analysis/derived.h"
#include "analysis/figures.h"
#include "base/clock.h"
#include "base/text.h"

/* A wait is worth naming when it is this share of the target's active time, and of the span. */
#define LEAST_SHARE_OF_ACTIVE 0.20
#define LEAST_SHARE_OF_SPAN 0.05
#define LEAST_WAIT_NS (20 * NS_PER_MS)
/* A process or cgroup is named when it is behind this share of the wait. */
#define LEAST_SHARE_OF_CULPRIT 0.5

/* In a guest that is nearly idle, anything is a large share of its busy time. */
#define OBSERVER_SHARE 0.05
#define OBSERVER_LEAST_CPUS 0.02
/* Lowering --overhead is advised when it bounds this share of the cost. */
#define LEAST_SHARE_BUDGETED 0.5

#define NAME_SHOWN 100

uint64_t target_active_ns(const struct target_snapshot *target)
{
    return quantity_add(quantity_add(target->cpu_ns, target->queued_ns),
                        quantity_add(target->guest_throttled_ns, target->io_wait_ns));
}

const struct share *target_worst_wait(const struct target_snapshot *target, enum share_kind kind)
{
    VEC_EACH(share, &target->waited_for)
        if (share->kind == kind)
            return share;
    return NULL;
}

/* The target that lost most to this kind of wait, if that is worth naming. */
static const struct target_snapshot *find_worst(const struct vm_snapshot *vm, enum figure_id id)
{
    const struct target_snapshot *worst = NULL;
    uint64_t worst_ns = LEAST_WAIT_NS;
    VEC_EACH(target, &vm->targets) {
        uint64_t wait_ns = quantity_or_zero(figure_value(&figure_table[id], vm, target));
        if (wait_ns >= worst_ns && derived_ratio(wait_ns, target->span_ns) >= LEAST_SHARE_OF_SPAN &&
            derived_ratio(wait_ns, target_active_ns(target)) >= LEAST_SHARE_OF_ACTIVE) {
            worst = target;
            worst_ns = wait_ns;
        }
    }
    return worst;
}

static void judge_wait(struct vm_snapshot *vm, const char *code, enum figure_id id, const char *what,
                       enum share_kind kind, const char *culprit_is)
{
    const struct target_snapshot *target = find_worst(vm, id);
    if (!target)
        return;
    uint64_t wait_ns = figure_value(&figure_table[id], vm, target);
    char waited[TEXT_NUMBER_SIZE], ran[TEXT_NUMBER_SIZE];
    struct finding *finding = vm_snapshot_add_finding(vm, code);
    TEXT_FORMAT(finding->message, "the threads of %.*s ran for %s and %s for %s",
                text_fit(target->name, NAME_SHOWN), target->name, text_duration(target->cpu_ns, ran), what,
                text_duration(wait_ns, waited));
    const struct share *culprit = target_worst_wait(target, kind);
    if (culprit && culprit->name[0] && derived_ratio(culprit->amount, wait_ns) >= LEAST_SHARE_OF_CULPRIT)
        TEXT_APPEND(finding->message, "%s %s", culprit_is, culprit->name);
}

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

static void judge_observer(struct vm_snapshot *vm)
{
    double share = derived_ratio(vm->guest.overhead_guest_ns, vm->guest.guest_busy_ns);
    if (!(share > OBSERVER_SHARE) || vm->guest.overhead_guest_ns < LEAST_WAIT_NS ||
        figure_rate(FIGURE_overhead_guest_ns, vm, NULL) < OBSERVER_LEAST_CPUS)
        return;
    char cost[TEXT_NUMBER_SIZE];
    struct finding *finding = vm_snapshot_add_finding(vm, "observer-effect");
    TEXT_FORMAT(finding->message, "measuring took about %s, or %.0f%% of the guest's busy time; %s",
                text_duration(vm->guest.overhead_guest_ns, cost), 100 * MIN(share, 1), find_remedy(vm));
}

void guest_findings_judge(struct vm_snapshot *vm)
{
    judge_wait(vm, "guest-contention", FIGURE_queued_ns, "waited in the guest's run queue",
               SHARE_GUEST_PROCESS, ", mostly behind");
    judge_wait(vm, "guest-throttled", FIGURE_guest_throttled_ns, "were held back by a CPU quota",
               SHARE_CGROUP, "; the quota is on the guest's cgroup");
    judge_wait(vm, "io-wait", FIGURE_io_wait_ns, "waited for I/O", SHARE_UNKNOWN, "");
    if (vm->has_guest)
        judge_observer(vm);
}
