#include "analysis/diff/cause.h"

#include <math.h>

#include "analysis/derived.h"
#include "analysis/own_exits.h"

/*
 * Time lost to waiting or to exits explains something only if it changed by this many CPUs, by this share of
 * the vCPUs' own time, and by this share of the change in that: more work brings more of both with it.
 */
#define LEAST_LOST_CPUS 0.02
#define LEAST_SHARE_OF_TIME 0.02
#define LEAST_SHARE_OF_CHANGE 0.25
/* Where exits were not timed. Few cost less, so this blames them too seldom and not too often. */
#define ASSUMED_EXIT_NS 1000
/* Stolen time counts as a guest's CPU time, but a host is seldom so crowded as to multiply it by this. */
#define BEYOND_STEAL 5
/* A name that --top chose in one run only must have been this busy to be news. */
#define LEAST_NEWCOMER_CPUS 0.1
/* A name that it chose for shares of the two runs that are this far apart, with this much more CPU in one. */
#define UNEVEN_SHARE 0.1
#define LEAST_UNEVEN_CPUS 0.02

#define MUCH_MORE_WORK 1.5

#define NO_CHANGE ((struct diff_cause){CAUSE_NO_CHANGE, NULL})
#define NO_EVIDENCE(why) ((struct diff_cause){CAUSE_NOT_ENOUGH_EVIDENCE, why})

const char *cause_name(enum cause cause)
{
    static const char *const names[] = {
        [CAUSE_HOST_CONTENTION] = "host-contention",
        [CAUSE_EXITS] = "exits",
        [CAUSE_GUEST_THROTTLED] = "guest-throttled",
        [CAUSE_GUEST_CONTENTION] = "guest-contention",
        [CAUSE_IO_WAIT] = "io-wait",
        [CAUSE_APPLICATION] = "application",
        [CAUSE_NOT_ENOUGH_EVIDENCE] = "not-enough-evidence",
        [CAUSE_NO_CHANGE] = "no-change",
    };
    return names[cause];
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

static double growth(const struct vm_comparison *vm, double (*cpus)(const struct vm_snapshot *))
{
    return cpus(vm->vms[AFTER]) - cpus(vm->vms[BEFORE]);
}

static double running_cpus(const struct vm_snapshot *vm)
{
    return figure_rate(FIGURE_vcpu_run_ns, vm, NULL);
}

static double waiting_cpus(const struct vm_snapshot *vm)
{
    return derived_ratio(vm->host.vcpu_wait_ns, vm_snapshot_timed_ns(vm));
}

static double throttled_cpus(const struct vm_snapshot *vm)
{
    return figure_rate(FIGURE_throttled_ns, vm, NULL);
}

static double timed_exit_cpus(const struct vm_snapshot *vm)
{
    return figure_rate(FIGURE_exit_overhead, vm, NULL) * vm->vm.vcpus;
}

static double counted_exit_cpus(const struct vm_snapshot *vm)
{
    double own_rate = derived_per_second(own_exits_total(vm), vm_snapshot_exits_ns(vm));
    return (figure_rate(FIGURE_exit_rate, vm, NULL) - own_rate) * ASSUMED_EXIT_NS / 1e9;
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

static double change_beyond_work(const struct vm_comparison *vm,
                                 double (*lost_cpus)(const struct vm_snapshot *))
{
    return beyond_work(lost_cpus(vm->vms[BEFORE]), lost_cpus(vm->vms[AFTER]), running_cpus(vm->vms[BEFORE]),
                       running_cpus(vm->vms[AFTER]));
}

/* What the host's side says, with the changes of this status; NO_CHANGE if it explains nothing. */
static struct diff_cause blame_host(const struct vm_comparison *vm, enum change_status status)
{
    double running = fmax(running_cpus(vm->vms[BEFORE]), running_cpus(vm->vms[AFTER]));
    double least = fmax(LEAST_LOST_CPUS, fmax(LEAST_SHARE_OF_TIME * running,
                                              LEAST_SHARE_OF_CHANGE * fabs(growth(vm, running_cpus))));
    /* First, because a vCPU that waits for a CPU also makes its exits look long. */
    const struct change *contention = find(&vm->changes, ROLE_CONTENTION, status);
    if (contention &&
        fmax(change_beyond_work(vm, waiting_cpus), change_beyond_work(vm, throttled_cpus)) >= least)
        return (struct diff_cause){CAUSE_HOST_CONTENTION,
                                   rose(contention) ? "its vCPUs were kept from the host's CPUs for longer"
                                                    : "its vCPUs were kept from the host's CPUs less"};
    double exit_cpus = growth(vm, timed_exit_cpus);
    if (isnan(exit_cpus))
        exit_cpus = growth(vm, counted_exit_cpus);
    if (find(&vm->changes, ROLE_EXITS, status) && fabs(exit_cpus) >= least)
        return (struct diff_cause){CAUSE_EXITS, exit_cpus > 0 ? "exits took more of its time"
                                                              : "exits took less of its time"};
    return NO_CHANGE;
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
        return (struct diff_cause){CAUSE_APPLICATION, "CPU time and instructions moved together"};
    if (cpu &&
        cpu->values[rose(cpu) ? AFTER : BEFORE] > BEYOND_STEAL * cpu->values[rose(cpu) ? BEFORE : AFTER])
        return (struct diff_cause){CAUSE_APPLICATION,
                                   "CPU time changed by more than a busy host is likely to explain"};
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

/* The wait in the guest that changed most, beyond what the change in the target's CPU time brings with it. */
static struct diff_cause blame_guest(const struct vm_comparison *vm, const struct target_comparison *target)
{
    static const struct {
        enum rate_role role;
        enum cause cause;
        const char *more, *less;
    } waits[] = {
        {ROLE_GUEST_QUOTA, CAUSE_GUEST_THROTTLED, "a CPU quota in the guest held it back for longer",
         "a CPU quota in the guest held it back less"},
        {ROLE_GUEST_QUEUE, CAUSE_GUEST_CONTENTION, "it waited longer in the guest's run queue",
         "it waited less in the guest's run queue"},
        {ROLE_IO_WAIT, CAUSE_IO_WAIT, "it waited longer for I/O", "it waited less for I/O"},
    };
    double before = figure_rate(FIGURE_cpu_ns, vm->vms[BEFORE], target->targets[BEFORE]);
    double after = figure_rate(FIGURE_cpu_ns, vm->vms[AFTER], target->targets[AFTER]);
    double largest = fmax(LEAST_LOST_CPUS, fmax(LEAST_SHARE_OF_TIME * fmax(before, after),
                                                LEAST_SHARE_OF_CHANGE * fabs(after - before)));
    struct diff_cause found = NO_CHANGE;
    for (size_t i = 0; i < ARRAY_COUNT(waits); i++) {
        const struct change *wait = find(&target->changes, waits[i].role, CHANGE_REAL);
        double cpus = wait ? beyond_work(wait->values[BEFORE], wait->values[AFTER], before, after) : 0;
        /* A target that does much more work also waits behind itself more. */
        if (wait && cpus >= largest &&
            (rose(wait) != (after > before) || fmax(before, after) < MUCH_MORE_WORK * fmin(before, after))) {
            largest = cpus;
            found = (struct diff_cause){waits[i].cause, rose(wait) ? waits[i].more : waits[i].less};
        }
    }
    return found;
}

static struct diff_cause blame_target(const struct vm_comparison *vm, const struct target_comparison *target,
                                      struct diff_cause host)
{
    if (!target->targets[BEFORE] || !target->targets[AFTER]) {
        if (is_newcomer(vm, target))
            return (struct diff_cause){CAUSE_APPLICATION, "a process is among the busiest in one run only"};
        return NO_EVIDENCE("it is in one run only");
    }
    if (!has_status(&target->changes, CHANGE_REAL) && was_ranked_unevenly(vm, target))
        return NO_EVIDENCE(
            "a process was among the busiest for more of one run than of the other: select it with -n");
    if (!has_status(&target->changes, CHANGE_REAL))
        return judge_calm(&target->changes);
    /* Waiting for a CPU never gets more done. */
    const struct change *instructions = find(&target->changes, ROLE_INSTRUCTIONS, CHANGE_REAL);
    bool against_contention = host.cause == CAUSE_HOST_CONTENTION && instructions &&
                              rose(instructions) == (growth(vm, waiting_cpus) > 0);
    if (host.cause != CAUSE_NO_CHANGE && !against_contention)
        return host;
    struct diff_cause guest = blame_guest(vm, target);
    if (guest.cause != CAUSE_NO_CHANGE)
        return guest;
    if (host.cause == CAUSE_NO_CHANGE && find(&target->changes, ROLE_STOLEN, CHANGE_REAL) &&
        isnan(growth(vm, waiting_cpus)))
        return (struct diff_cause){CAUSE_HOST_CONTENTION,
                                   "the time that the host took from it changed, by the guest's clock"};
    enum incomplete incomplete = target_comparison_incomplete(target);
    if (incomplete == INCOMPLETE_LIMIT || incomplete == INCOMPLETE_DENIED ||
        incomplete == INCOMPLETE_DETACHED)
        return NO_EVIDENCE("some of its processes were not counted");
    if (!work_changed(&target->changes))
        return NO_EVIDENCE(
            "only the speed of its instructions changed: other code or data can do that, and so can"
            " the host's clock rate or neighbours that share a core or a cache");
    if (isnan(growth(vm, waiting_cpus)))
        return blame_without_host(&target->changes);
    return (struct diff_cause){CAUSE_APPLICATION,
                               "its own work changed, and neither steal nor exits explain it"};
}

/* Of the targets' attributions, the one that says most. */
static struct diff_cause sum_up_targets(const struct vm_comparison *vm, bool *compared)
{
    struct diff_cause best = NO_CHANGE;
    VEC_EACH(target, &vm->targets) {
        bool differs = has_status(&target->changes, CHANGE_REAL) ||
                       has_status(&target->changes, CHANGE_UNCLEAR) || was_ranked_unevenly(vm, target);
        *compared |= has_status(&target->changes, CHANGE_NONE);
        if ((differs || target->attribution.cause == CAUSE_APPLICATION) &&
            target->attribution.cause < best.cause)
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
    struct diff_cause host = blame_host(vm, CHANGE_REAL);
    if (host.cause == CAUSE_NO_CHANGE && blame_host(vm, CHANGE_UNCLEAR).cause != CAUSE_NO_CHANGE)
        host = NO_EVIDENCE(
            "steal or exits differ, in too few intervals to tell that from noise: record for longer");
    VEC_EACH(target, &vm->targets)
        target->attribution = blame_target(vm, target, host);

    bool compared = false;
    vm->attribution = host.cause != CAUSE_NO_CHANGE ? host : sum_up_targets(vm, &compared);
    if (vm->attribution.cause != CAUSE_NO_CHANGE)
        return;
    if (has_status(&vm->changes, CHANGE_REAL))
        vm->attribution = NO_EVIDENCE("the VM changed, and no watched target, steal or exit accounts for it");
    else if (has_status(&vm->changes, CHANGE_UNCLEAR) || !compared)
        vm->attribution = judge_calm(&vm->changes);
}
