#include "analysis/why/parts.h"

#include <math.h>

#include "analysis/derived.h"
#include "analysis/exit_overhead.h"
#include "analysis/figures.h"
#include "base/clock.h"

#define SHORTEST_SPAN_NS (200 * NS_PER_MS)

/* Below this many CPUs of activity, something mostly sleeps. */
#define SLEEPY_CPUS 0.5
/* A wait of something that mostly sleeps is real if it is this share of its activity, and this many CPUs. */
#define REAL_WAIT_SHARE 0.25
#define REAL_WAIT_CPUS 0.02
/* Exits and polling come with every wake-up, so they need more to be the cause. */
#define REAL_OVERHEAD_CPUS 0.1
/* Queued time with no rival is what waking an idle vCPU takes, up to this many CPUs. */
#define WAKING_CPUS 0.1
/* A guest's times may exceed what is possible by this factor and this many CPUs, as the two sides read at
 * different moments. */
#define TOLERATED_FACTOR 1.25
#define TOLERATED_CPUS 0.1

static double or_zero(double value)
{
    return isnan(value) ? 0 : value;
}

/* The host's side, in CPUs. All are 0 without one. */
struct host_parts {
    bool is_known, has_exact_exits;
    double run, contention, quota, poll, exits;
};

static struct host_parts split_host(const struct vm_snapshot *vm)
{
    uint64_t span_ns = vm_snapshot_timed_ns(vm);
    struct host_parts host = {.run = derived_ratio(vm->host.vcpu_run_ns, span_ns)};
    double wait = derived_ratio(vm->host.vcpu_wait_ns, span_ns);
    if (!vm->has_host || isnan(host.run + wait))
        return (struct host_parts){0};
    host.is_known = true;
    host.quota =
        vm->host.attributes_steal ? 0 : fmin(or_zero(figure_rate(FIGURE_throttled_ns, vm, NULL)), wait);
    VEC_EACH(share, &vm->host.waited_for)
        host.quota += share->kind == SHARE_QUOTA ? derived_ratio(share->amount, span_ns) : 0;
    host.contention = fmax(wait - host.quota, 0);
    host.poll = fmin(or_zero(derived_ratio(vm->host.halt_poll_ns, span_ns)), host.run);
    struct exit_overhead overhead = exit_overhead_of(vm);
    if (vm->has_exits && !vm->exits.lost)
        host.exits =
            fmin(or_zero(derived_ratio(overhead.time_ns, vm_snapshot_exits_ns(vm))), host.run - host.poll);
    host.has_exact_exits = !overhead.is_estimate;
    return host;
}

static void give_up(struct why_parts *parts, const char *doubt, const char *remedy)
{
    *parts = (struct why_parts){.cpus[WHY_NOT_ENOUGH_EVIDENCE] = 1, .doubt = doubt, .remedy = remedy};
}

static double sum(const struct why_parts *parts)
{
    double total = 0;
    for (enum why_code code = 0; code < WHY_CODE_COUNT; code++)
        total += parts->cpus[code];
    return total;
}

/* Sleep is a cause only where no real wait would be lost beside it. Polling happens during the sleep. */
static void add_sleep(struct why_parts *parts, double poll)
{
    const double *cpus = parts->cpus, active = sum(parts);
    double waits = active - cpus[WHY_OWN_WORK] - cpus[WHY_EXITS];
    bool has_real_wait = waits >= fmax(REAL_WAIT_SHARE * active, REAL_WAIT_CPUS) ||
                         cpus[WHY_EXITS] >= fmax(2 * cpus[WHY_OWN_WORK], REAL_OVERHEAD_CPUS);
    if (poll >= REAL_OVERHEAD_CPUS || !has_real_wait)
        parts->cpus[WHY_HALT_POLLING] = poll;
    if (active + poll < SLEEPY_CPUS && !has_real_wait && poll < REAL_OVERHEAD_CPUS)
        parts->cpus[WHY_SLEEPING] = 1 - active - poll;
}

static void split_vm(struct why_parts *parts, const struct vm_snapshot *vm, const struct host_parts *host)
{
    if (!host->is_known) {
        give_up(parts, "the VM was not measured from its host",
                "run vmperf as root on the VM's host, with --vm");
        return;
    }
    if (vm->vm.state == VM_STATE_PAUSED) {
        give_up(parts, "the VM is paused", "resume it, and measure again");
        return;
    }
    parts->cpus[WHY_HOST_CONTENTION] = host->contention;
    parts->cpus[WHY_HOST_THROTTLED] = host->quota;
    parts->cpus[WHY_EXITS] = host->exits;
    parts->is_estimate[WHY_EXITS] = !host->has_exact_exits;
    parts->cpus[WHY_OWN_WORK] = host->run - host->poll - host->exits;
    add_sleep(parts, host->poll);
}

static bool exceeds(double cpus, double most)
{
    return cpus > most * TOLERATED_FACTOR + TOLERATED_CPUS;
}

/* A guest is not trusted: its times must fit its threads, its vCPUs, and what the host saw. */
static bool is_believable(const struct vm_snapshot *vm, const struct target_snapshot *target,
                          const struct host_parts *host)
{
    double span_ns = (double)target->span_ns, cpus = derived_ratio(target->cpu_ns, target->span_ns);
    double waits = or_zero(derived_ratio(
        quantity_add(quantity_add(target->queued_ns, target->guest_throttled_ns), target->io_wait_ns),
        target->span_ns));
    double on_cpu = derived_ratio(quantity_add(target->running_ns, target->stolen_ns), target->span_ns);
    /* Over the part of the run that the host covers, which is all of it unless the VMM ended. */
    double host_cpus = (host->run + host->contention + host->quota) * (double)vm->span_ns / span_ns;
    return !exceeds(span_ns / (double)vm->span_ns, 1) && !exceeds(on_cpu, cpus) && !exceeds(cpus, on_cpu) &&
           !(target->kind != TARGET_ALL && exceeds(cpus + waits, (double)target->threads)) &&
           !(vm->vm.vcpus && exceeds(cpus, vm->vm.vcpus)) && !(host->is_known && exceeds(cpus, host_cpus));
}

static bool has_evidence(struct why_parts *parts, const struct vm_snapshot *vm,
                         const struct target_snapshot *target, const struct host_parts *host)
{
    if (target->span_ns == UNMEASURED || target->cpu_ns == UNMEASURED || target->span_ns < SHORTEST_SPAN_NS)
        give_up(parts, "the agent gave too few readings of it",
                "vmperf list shows the state of the agent; then measure for longer");
    else if (target->processes == 0 && target->cpu_ns == 0)
        give_up(parts, "it had no process", "check the selector; vmperf top shows the busiest names");
    else if (target->incomplete == INCOMPLETE_DENIED || target->incomplete == INCOMPLETE_LIMIT)
        give_up(parts, "some of its threads were not measured",
                "vmperf stat with the same selector says why");
    else if (vm->vm.state == VM_STATE_PAUSED)
        give_up(parts, "the VM is paused", "resume it, and measure again");
    else if (!is_believable(vm, target, host))
        give_up(parts, "the guest's times contradict each other or the host's",
                "go by the VM's own causes, and check the guest's clock and its agent");
    return !parts->doubt;
}

/*
 * The guest sees the host's waits only while a thread runs. The waits of a vCPU that is waking up are shared
 * among the targets by their part of the guest's busy time. Returns the part that is within the target's CPU
 * time.
 */
static double add_host_waits(struct why_parts *parts, const struct vm_snapshot *vm,
                             const struct target_snapshot *target, const struct host_parts *host,
                             double part_of_guest)
{
    double cpus = figure_rate(FIGURE_cpu_ns, vm, target), stolen = figure_rate(FIGURE_stolen_ns, vm, target);
    double wait = host->contention + host->quota, busy = cpus / fmax(part_of_guest, 1e-9);
    double while_running = fmin(fmax(busy - (host->run - host->poll), 0), wait);
    double waking = (wait - while_running) * part_of_guest;
    bool is_estimate =
        isnan(stolen) || waking > stolen / 10 || figure_is_estimate(FIGURE_stolen_ns, vm, target);
    stolen = isnan(stolen) ? while_running * part_of_guest : stolen;
    double quota_share = wait > 0 ? host->quota / wait : 0;
    parts->cpus[WHY_HOST_THROTTLED] = (stolen + waking) * quota_share;
    parts->cpus[WHY_HOST_CONTENTION] = (stolen + waking) * (1 - quota_share);
    parts->is_estimate[WHY_HOST_CONTENTION] = parts->is_estimate[WHY_HOST_THROTTLED] = is_estimate;
    return stolen;
}

/* Returns the time in which it was queued only because an idle vCPU had to wake, which nobody is to blame
 * for. */
static double add_guest_waits(struct why_parts *parts, const struct vm_snapshot *vm,
                              const struct target_snapshot *target)
{
    double queued = or_zero(figure_rate(FIGURE_queued_ns, vm, target)), blamed = 0;
    VEC_EACH(share, &target->waited_for)
        blamed += share->kind == SHARE_GUEST_PROCESS ? derived_ratio(share->amount, target->span_ns) : 0;
    double waking = blamed < queued / 2 && queued < WAKING_CPUS ? queued - blamed : 0;
    parts->cpus[WHY_GUEST_CONTENTION] = queued - waking;
    parts->cpus[WHY_GUEST_THROTTLED] = or_zero(figure_rate(FIGURE_guest_throttled_ns, vm, target));
    parts->is_estimate[WHY_GUEST_CONTENTION] = figure_is_estimate(FIGURE_queued_ns, vm, target);
    parts->is_estimate[WHY_GUEST_THROTTLED] = true;
    parts->cpus[WHY_IO_WAIT] = or_zero(figure_rate(FIGURE_io_wait_ns, vm, target));
    parts->is_estimate[WHY_IO_WAIT] = figure_is_estimate(FIGURE_io_wait_ns, vm, target);
    return waking;
}

static void split_target(struct why_parts *parts, const struct vm_snapshot *vm,
                         const struct target_snapshot *target, const struct host_parts *host)
{
    if (!has_evidence(parts, vm, target, host))
        return;
    double cpus = figure_rate(FIGURE_cpu_ns, vm, target), busy = figure_rate(FIGURE_guest_busy_ns, vm, NULL);
    busy = isnan(busy) ? host->run - host->poll + host->contention + host->quota : busy;
    double part_of_guest = cpus > 0 ? cpus / fmax(busy, cpus) : 0;
    double running = fmax(cpus - add_host_waits(parts, vm, target, host, part_of_guest), 0);

    const struct target_exits *own_exits = exits_find_target(&vm->exits, target->name);
    double part_of_exits =
        own_exits ? or_zero(derived_ratio(exit_reasons_total(&own_exits->reasons), vm->exits.total))
                  : part_of_guest;
    parts->cpus[WHY_EXITS] = fmin(host->exits * part_of_exits, running);
    parts->is_estimate[WHY_EXITS] = parts->is_estimate[WHY_HALT_POLLING] = true;
    parts->cpus[WHY_OWN_WORK] = running - parts->cpus[WHY_EXITS];
    parts->is_estimate[WHY_OWN_WORK] = target->stolen_ns == UNMEASURED ||
                                       parts->cpus[WHY_EXITS] > running / 20 ||
                                       figure_is_estimate(FIGURE_running_ns, vm, target);
    parts->cpus[WHY_OWN_WORK] += add_guest_waits(parts, vm, target);

    if (target->queued_ns != UNMEASURED || target->kind == TARGET_ALL) {
        add_sleep(parts, host->poll * part_of_guest);
        return;
    }
    /* Without its waits, what one thread did not spend on a CPU may have been sleep or any of them. */
    parts->cpus[WHY_NOT_ENOUGH_EVIDENCE] = fmax(1 - sum(parts), 0);
    parts->doubt =
        "off the CPU: asleep, queued in the guest or waiting for I/O, which this agent cannot tell apart";
    parts->remedy = target->method
                        ? "let the agent use BPF: run it as root, on a kernel with CONFIG_BPF_EVENTS"
                        : "upgrade the agent, and measure again";
}

void why_parts_find(struct why_parts *parts, const struct vm_snapshot *vm,
                    const struct target_snapshot *target)
{
    struct host_parts host = split_host(vm);
    *parts = (struct why_parts){0};
    if (vm->span_ns < SHORTEST_SPAN_NS)
        give_up(parts, "the measurement was too short", "measure for a second or more");
    else if (target)
        split_target(parts, vm, target, &host);
    else
        split_vm(parts, vm, &host);
}
