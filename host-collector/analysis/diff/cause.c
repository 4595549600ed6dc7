#include "analysis/diff/cause.h"

#include <math.h>

#include "analysis/derived.h"
#include "base/text.h"

/*
 * A delay explains something only if it changed by this many CPUs, by this share of the time that was spent
 * on work, and by this share of the change in that: more work brings more delay with it.
 */
#define LEAST_LOST_CPUS 0.02
#define LEAST_SHARE_OF_TIME 0.02
#define LEAST_SHARE_OF_CHANGE 0.25
/* Stolen time counts as a guest's CPU time, but a host is seldom so crowded as to multiply it by this. */
#define BEYOND_STEAL 5
/* A name that --top chose in one run only must have been this busy to be news. */
#define LEAST_NEWCOMER_CPUS 0.1
/* A name that it chose for shares of the two runs that are this far apart, with this much more CPU in one. */
#define UNEVEN_SHARE 0.1
#define LEAST_UNEVEN_CPUS 0.02

#define MUCH_MORE_WORK 1.5
#define STEADY_SWITCHES 0.1

#define NO_CHANGE ((struct diff_cause){NO_CAUSE, ""})
/* NOLINTBEGIN(bugprone-macro-parentheses): a string in parentheses cannot initialise an array */
#define NO_EVIDENCE(why) ((struct diff_cause){CAUSE_not_enough_evidence, why})
#define APPLICATION(why) ((struct diff_cause){CAUSE_own_work, why})
/* NOLINTEND(bugprone-macro-parentheses) */

const char *diff_cause_code(enum cause_id id)
{
    return id == NO_CAUSE ? "no-change" : id == CAUSE_own_work ? "application" : cause_table[id].code;
}

static const struct change *find(const change_vec *changes, enum rate_role role, enum change_status status)
{
    VEC_EACH(change, changes)
        if (change->rate.role == role && change->status == status)
            return change;
    return NULL;
}

static bool has_status(const change_vec *changes, enum change_status status)
{
    VEC_EACH(change, changes)
        if (change->status == status)
            return true;
    return false;
}

static bool rose(const struct change *change)
{
    return change->values[AFTER] > change->values[BEFORE];
}

static bool has_host_side(const struct vm_comparison *vm)
{
    return vm->vms[BEFORE]->delays.span_ns && vm->vms[AFTER]->delays.span_ns;
}

/*
 * How much lost time changed beyond what a change in work brings: on a host that is as crowded as before, a
 * guest that runs twice as long also waits twice as long.
 */
static double beyond_work(double lost_before, double lost_after, double ran_before, double ran_after)
{
    double plain = lost_after - lost_before;
    if (!(ran_before > 0 && ran_after > 0))
        return fabs(plain);
    double at_equal_work = (lost_after / ran_after - lost_before / ran_before) * fmin(ran_before, ran_after);
    return plain * at_equal_work > 0 ? fmin(fabs(plain), fabs(at_equal_work)) : 0;
}

/* Of the delays whose changes have this status, the one that changed most; NO_CHANGE if none explains
 * anything. */
static struct diff_cause blame_delay(const change_vec *changes, enum change_status status,
                                     const struct delays *delays_before, const struct delays *delays_after,
                                     bool of_target)
{
    double before = delays_cpus(delays_before, CAUSE_own_work),
           after = delays_cpus(delays_after, CAUSE_own_work);
    double largest = fmax(LEAST_LOST_CPUS, fmax(LEAST_SHARE_OF_TIME * fmax(before, after),
                                                LEAST_SHARE_OF_CHANGE * fabs(after - before)));
    bool work_leapt = of_target && fmax(before, after) >= MUCH_MORE_WORK * fmin(before, after);
    struct diff_cause found = NO_CHANGE;
    VEC_EACH(change, changes) {
        if (change->rate.role != ROLE_CAUSE || change->status != status)
            continue;
        double cpus = beyond_work(change->values[BEFORE], change->values[AFTER], before, after);
        /* Waiting never gets more done. */
        if (cpus < largest || (work_leapt && rose(change) == (after > before)))
            continue;
        largest = cpus;
        found.id = change->rate.cause;
        TEXT_FORMAT(found.explanation, "it spent %s time %s", rose(change) ? "more" : "less",
                    cause_table[found.id].label);
    }
    return found;
}

static struct diff_cause blame_delays(const change_vec *changes, const struct delays *before,
                                      const struct delays *after, bool of_target)
{
    struct diff_cause found = blame_delay(changes, CHANGE_REAL, before, after, of_target);
    if (found.id == NO_CAUSE && blame_delay(changes, CHANGE_UNCLEAR, before, after, of_target).id != NO_CAUSE)
        return NO_EVIDENCE(
            "its waits differ, in too few intervals to tell that from noise: record for longer");
    return found;
}

/* Less work can be a wait that vmperf does not measure, unless the target wakes as often as before. */
static bool may_have_been_held_up(const struct vm_comparison *vm, const struct target_comparison *target)
{
    const struct change *cpu = find(&target->changes, ROLE_CPU, CHANGE_REAL);
    double before = figure_rate(FIGURE_switch_rate, vm->vms[BEFORE], target->targets[BEFORE]);
    double after = figure_rate(FIGURE_switch_rate, vm->vms[AFTER], target->targets[AFTER]);
    return !(cpu && rose(cpu)) && !(fabs(after - before) <= STEADY_SWITCHES * before) &&
           (cpu || !(after > before));
}

/* Whether anything changed but the speed at which it runs instructions, which its neighbours can change. */
static bool work_changed(const change_vec *changes)
{
    bool cpu = find(changes, ROLE_CPU, CHANGE_REAL),
         instructions = find(changes, ROLE_INSTRUCTIONS, CHANGE_REAL);
    if (find(changes, ROLE_OTHER, CHANGE_REAL) || find(changes, ROLE_EXITS, CHANGE_REAL))
        return true;
    return cpu && (instructions || !find(changes, ROLE_IPC, CHANGE_REAL));
}

static struct diff_cause blame_without_host(const change_vec *changes)
{
    const struct change *cpu = find(changes, ROLE_CPU, CHANGE_REAL);
    const struct change *instructions = find(changes, ROLE_INSTRUCTIONS, CHANGE_REAL);
    if (cpu && instructions && rose(cpu) == rose(instructions))
        return APPLICATION("CPU time and instructions moved together");
    if (cpu &&
        cpu->values[rose(cpu) ? AFTER : BEFORE] > BEYOND_STEAL * cpu->values[rose(cpu) ? BEFORE : AFTER])
        return APPLICATION("CPU time changed by more than a busy host is likely to explain");
    return NO_EVIDENCE("the host's side was not measured in both runs, so it cannot be ruled out");
}

/* Whether --top chose it in one run, and would have in the other had it been about as busy there. */
static bool is_newcomer(const struct vm_comparison *vm, const struct target_comparison *target)
{
    enum side side = target->targets[AFTER] ? AFTER : BEFORE;
    const struct vm_snapshot *other = vm->vms[side == AFTER ? BEFORE : AFTER];
    const struct target_snapshot *only = target->targets[side];
    if (!only || only->kind != TARGET_TOP)
        return false;
    double cpus = derived_ratio(only->cpu_ns, vm->vms[side]->span_ns);
    if (!(cpus >= LEAST_NEWCOMER_CPUS))
        return false;
    VEC_EACH(rival, &other->targets)
        if (rival->kind == TARGET_TOP && figure_rate(FIGURE_cpu_ns, other, rival) < cpus / 2)
            return true;
    return false;
}

/* Whether --top had it for more of one run than of the other, and that time held work which its rates omit.
 */
static bool was_ranked_unevenly(const struct vm_comparison *vm, const struct target_comparison *target)
{
    double shares[SIDES], cpus[SIDES];
    for (enum side side = BEFORE; side < SIDES; side++) {
        if (!target->targets[side] || target->targets[side]->kind != TARGET_TOP)
            return false;
        shares[side] = derived_ratio(target->targets[side]->span_ns, vm->vms[side]->span_ns);
        cpus[side] = derived_ratio(target->targets[side]->cpu_ns, vm->vms[side]->span_ns);
    }
    return fabs(shares[AFTER] - shares[BEFORE]) > UNEVEN_SHARE &&
           fabs(cpus[AFTER] - cpus[BEFORE]) >= LEAST_UNEVEN_CPUS;
}

/* For rates of which none is known to have changed. */
static struct diff_cause judge_calm(const change_vec *changes)
{
    if (has_status(changes, CHANGE_UNCLEAR))
        return NO_EVIDENCE("there are too few intervals to tell a change from noise: record for longer");
    return has_status(changes, CHANGE_NONE) ? NO_CHANGE : NO_EVIDENCE("nothing was measured in both runs");
}

static struct diff_cause blame_target(const struct vm_comparison *vm, const struct target_comparison *target)
{
    if (!target->targets[BEFORE] || !target->targets[AFTER]) {
        if (is_newcomer(vm, target))
            return APPLICATION("a process is among the busiest in one run only");
        return NO_EVIDENCE("it is in one run only");
    }
    if (!has_status(&target->changes, CHANGE_REAL) && was_ranked_unevenly(vm, target))
        return NO_EVIDENCE(
            "a process was among the busiest for more of one run than of the other: select it with -n");
    if (!has_status(&target->changes, CHANGE_REAL))
        return judge_calm(&target->changes);
    struct diff_cause delay = blame_delays(&target->changes, &target->targets[BEFORE]->delays,
                                           &target->targets[AFTER]->delays, true);
    if (delay.id != NO_CAUSE)
        return delay;
    enum incomplete incomplete = target_comparison_incomplete(target);
    if (incomplete == INCOMPLETE_LIMIT || incomplete == INCOMPLETE_DENIED ||
        incomplete == INCOMPLETE_DETACHED)
        return NO_EVIDENCE("some of its processes were not counted");
    if (!work_changed(&target->changes))
        return NO_EVIDENCE(
            "only the speed of its instructions changed: other code or data can do that, and so can"
            " the host's clock rate or neighbours that share a core or a cache");
    if (may_have_been_held_up(vm, target))
        return NO_EVIDENCE(
            "it ran less and woke less often: it had less to do, or it waited for a lock or for "
            "another service");
    if (!has_host_side(vm))
        return blame_without_host(&target->changes);
    return APPLICATION("its own work changed, and no wait that was measured explains it");
}

/* Of the targets' attributions, the one that says most. */
static struct diff_cause sum_up_targets(const struct vm_comparison *vm, bool *compared)
{
    struct diff_cause best = NO_CHANGE;
    VEC_EACH(target, &vm->targets) {
        bool differs = has_status(&target->changes, CHANGE_REAL) ||
                       has_status(&target->changes, CHANGE_UNCLEAR) || was_ranked_unevenly(vm, target);
        *compared |= has_status(&target->changes, CHANGE_NONE);
        if ((differs || target->attribution.id == CAUSE_own_work) && target->attribution.id < best.id)
            best = target->attribution;
    }
    return best;
}

void cause_find(struct vm_comparison *vm)
{
    if (!vm->vms[BEFORE] || !vm->vms[AFTER]) {
        vm->attribution = NO_EVIDENCE("it is in one run only");
        VEC_EACH(target, &vm->targets)
            target->attribution = vm->attribution;
        return;
    }
    struct diff_cause host =
        blame_delays(&vm->changes, &vm->vms[BEFORE]->delays, &vm->vms[AFTER]->delays, false);
    VEC_EACH(target, &vm->targets)
        target->attribution = blame_target(vm, target);

    bool compared = false;
    vm->attribution = host.id != NO_CAUSE ? host : sum_up_targets(vm, &compared);
    if (vm->attribution.id != NO_CAUSE)
        return;
    if (has_status(&vm->changes, CHANGE_REAL))
        vm->attribution = NO_EVIDENCE("the VM changed, and no watched target and no wait accounts for it");
    else if (has_status(&vm->changes, CHANGE_UNCLEAR) || !compared)
        vm->attribution = judge_calm(&vm->changes);
}
