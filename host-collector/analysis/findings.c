#include "analysis/findings.h"

#include "analysis/culprits.h"
#include "analysis/exit_overhead.h"
#include "analysis/guest_findings.h"
#include "analysis/own_exits.h"
#include "base/clock.h"
#include "base/text.h"

/* A loss is worth naming when it is this share of the span, and more than a scheduler's time slice or two. */
#define LEAST_SHARE_OF_SPAN 0.05
#define LEAST_LOSS_NS (20 * NS_PER_MS)
/* Of the time for which the vCPUs wanted a CPU. */
#define CONTENTION_SHARE 0.10
/* A quota that is shared with other VMs throttles an idle one too, at no cost to it. */
#define THROTTLED_LEAST_DEMAND 0.02
/* Timed exits are heavy by their share of the vCPUs' run time; untimed ones by their rate for each vCPU. */
#define HEAVY_EXIT_SHARE 0.20
#define HEAVY_TIMED_EXITS_PER_SECOND 2000.0
#define HEAVY_UNTIMED_EXITS_PER_SECOND 20000.0
#define HEAVY_LEAST_EXITS 1000

/* Of the vCPUs' run time. */
#define POLLING_SHARE 0.25

#define POOR_COVERAGE 0.95
#define NAME_SHOWN 120

static double share(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

static bool is_notable(const struct vm_snapshot *vm, uint64_t loss_ns)
{
    uint64_t span_ns = MIN(vm->span_ns, vm_snapshot_timed_ns(vm));
    return loss_ns >= LEAST_LOSS_NS && share(loss_ns, span_ns) >= LEAST_SHARE_OF_SPAN;
}

static void judge_contention(struct vm_snapshot *vm)
{
    const struct host_snapshot *host = &vm->host;
    if (host->vcpu_run_ns == UNMEASURED || host->vcpu_wait_ns == UNMEASURED)
        return;
    /* The scheduler counts a throttled thread as waiting, and that has a finding of its own. */
    uint64_t waited_ns = quantity_rise(quantity_or_zero(host->throttled_ns), host->vcpu_wait_ns);
    uint64_t wanted_ns = quantity_add(host->vcpu_run_ns, host->vcpu_wait_ns);
    if (!is_notable(vm, waited_ns) || share(waited_ns, wanted_ns) < CONTENTION_SHARE)
        return;
    char waited[TEXT_NUMBER_SIZE], ran[TEXT_NUMBER_SIZE];
    struct finding *finding = vm_snapshot_add_finding(vm, "host-contention");
    TEXT_FORMAT(
        finding->message,
        "vCPUs waited %s for a host CPU and ran %s: %.0f%% of the time that they wanted went to other "
        "work on the host",
        text_duration(waited_ns, waited), text_duration(host->vcpu_run_ns, ran),
        100 * share(waited_ns, wanted_ns));
    char holder[CULPRIT_TEXT_SIZE];
    const struct share *worst = culprit_of_steal(host);
    if (worst)
        TEXT_APPEND(finding->message, "; the largest part went to %s", culprit_describe(worst, holder));
}

static void judge_polling(struct vm_snapshot *vm)
{
    uint64_t poll_ns = quantity_or_zero(vm->host.halt_poll_ns);
    if (!is_notable(vm, poll_ns) || share(poll_ns, vm->host.vcpu_run_ns) < POLLING_SHARE)
        return;
    char polled[TEXT_NUMBER_SIZE], ran[TEXT_NUMBER_SIZE];
    struct finding *finding = vm_snapshot_add_finding(vm, "halt-polling");
    TEXT_FORMAT(
        finding->message,
        "of the %s that the vCPUs ran on the host, the guest was idle for %s, while KVM polled for its next "
        "wake-up; a lower halt_poll_ns gives that CPU time back, and makes wake-ups slower",
        text_duration(vm->host.vcpu_run_ns, ran), text_duration(poll_ns, polled));
}

static void judge_throttling(struct vm_snapshot *vm)
{
    const struct host_snapshot *host = &vm->host;
    uint64_t demand_ns = quantity_add(quantity_add(host->vcpu_run_ns, host->vcpu_wait_ns), host->vmm_run_ns);
    if (!is_notable(vm, quantity_or_zero(host->throttled_ns)) ||
        (demand_ns != UNMEASURED && share(demand_ns, vm_snapshot_timed_ns(vm)) < THROTTLED_LEAST_DEMAND))
        return;
    char throttled[TEXT_NUMBER_SIZE], span[TEXT_NUMBER_SIZE];
    struct finding *finding = vm_snapshot_add_finding(vm, "host-throttled");
    TEXT_FORMAT(finding->message,
                "a CPU quota on the VM's cgroup, or on one above it, withheld %s of CPU time in %s "
                "(cpu.max, or cpu.cfs_quota_us)",
                text_duration(host->throttled_ns, throttled), text_duration(vm->span_ns, span));
}

static void name_target(struct finding *finding, const struct exits *exits, const struct exit_reason *worst)
{
    VEC_EACH(target, &exits->by_target) {
        const struct exit_reason *own = exit_reasons_find(&target->reasons, worst->name);
        if (own && own->count > worst->count / 2) {
            TEXT_APPEND(finding->message, "; %.0f%% of those came while %s was running",
                        100 * share(own->count, worst->count), target->name);
            return;
        }
    }
}

static void judge_exits(struct vm_snapshot *vm)
{
    struct exit_overhead overhead = exit_overhead_of(vm);
    const struct exit_reason *worst = exit_worst_reason(vm, &overhead);
    if (!worst || overhead.count < HEAVY_LEAST_EXITS)
        return;
    double rate = share(overhead.count, vm_snapshot_exits_ns(vm)) * (double)NS_PER_SECOND;
    uint64_t run_ns = vm->has_host ? quantity_or_zero(vm->host.vcpu_run_ns) : 0;
    /* The two times must be of the same exits: none lost, and few from when the vCPUs' was not measured. */
    bool timed = overhead.time_ns != UNMEASURED && run_ns && !vm->exits.lost &&
                 share(MAX(vm->host.untimed_ns, vm->without_exits_ns), vm->span_ns) < LEAST_SHARE_OF_SPAN;
    uint64_t cost_ns = timed ? overhead.time_ns : 0;
    double cost = share(cost_ns, run_ns);
    if (timed ? rate < HEAVY_TIMED_EXITS_PER_SECOND || cost < HEAVY_EXIT_SHARE || !is_notable(vm, cost_ns)
              : rate < HEAVY_UNTIMED_EXITS_PER_SECOND * MAX(vm->vm.vcpus, 1))
        return;

    char number[TEXT_NUMBER_SIZE];
    struct finding *finding = vm_snapshot_add_finding(vm, "exit-heavy");
    TEXT_FORMAT(finding->message, "%s%s exits/s (excluding idle)", vm->exits.lost ? "at least " : "",
                text_thousands((uint64_t)MIN(rate, 1e18), number));
    if (timed)
        TEXT_APPEND(finding->message, " took about %.0f%% of the vCPUs' run time", 100 * cost);
    TEXT_APPEND(finding->message, "; %.0f%% of the exits were %s",
                100 * share(worst->count - own_exits_of(vm, worst), overhead.count), worst->name);
    char access[CULPRIT_TEXT_SIZE];
    if (culprit_of_exits(worst))
        TEXT_APPEND(finding->message, ", mostly for %s", culprit_describe(culprit_of_exits(worst), access));
    name_target(finding, &vm->exits, worst);
}

static void judge_suspicion(struct vm_snapshot *vm)
{
    char number[TEXT_NUMBER_SIZE], time[TEXT_NUMBER_SIZE], evidence[400] = "";
    VEC_EACH(target, &vm->targets) {
        VEC_EACH(event, &target->events) {
            if (event->count.status != EVENT_SUSPECT || evidence[0])
                continue;
            TEXT_FORMAT(evidence, "%.*s read %s %s", text_fit(target->name, NAME_SHOWN), target->name,
                        text_thousands(event->count.value, number), event->name);
            if (target->cpu_ns != UNMEASURED)
                TEXT_APPEND(evidence, " in %s of CPU time", text_duration(target->cpu_ns, time));
        }
    }
    if (!evidence[0] && vm->vpmu.status != VPMU_MISCOUNTING)
        return;
    struct finding *finding = vm_snapshot_add_finding(vm, "vpmu-suspect");
    TEXT_FORMAT(finding->message,
                "the vPMU's counts are not believable: %s; `vmperf check` looks for the cause",
                evidence[0] ? evidence : "it miscounted a known workload");
}

static void judge_host_suspicion(struct vm_snapshot *vm)
{
    VEC_EACH(event, &vm->host.events) {
        if (event->guest.status != EVENT_SUSPECT && event->host.status != EVENT_SUSPECT &&
            event->both.status != EVENT_SUSPECT)
            continue;
        struct finding *finding = vm_snapshot_add_finding(vm, "host-pmu-suspect");
        TEXT_FORMAT(
            finding->message,
            "the host's own count of %s is not believable; `vmperf check` with no VM tests the host's PMU",
            event->name);
        return;
    }
}

struct multiplexing {
    size_t scaled;
    double coverage; /* the lowest */
    const char *event, *owner;
};

static void note_coverage(struct multiplexing *found, const struct count *count, const char *event,
                          const char *owner)
{
    if (count->status != EVENT_SCALED || count->coverage >= POOR_COVERAGE)
        return;
    if (!found->scaled++ || count->coverage < found->coverage)
        *found = (struct multiplexing){found->scaled, count->coverage, event, owner};
}

/* Time that was left out to stay within --overhead is not for want of counters. */
static bool is_multiplexed(const struct target_snapshot *target, const struct count *count)
{
    uint64_t sampled_ns = quantity_rise(quantity_or_zero(target->unsampled_ns), count->enabled_ns);
    return !quantity_or_zero(target->unsampled_ns) || share(count->running_ns, sampled_ns) < POOR_COVERAGE;
}

static void judge_multiplexing(struct vm_snapshot *vm)
{
    struct multiplexing found = {0};
    VEC_EACH(target, &vm->targets) {
        VEC_EACH(event, &target->events)
            if ((!event->meaning.generic || !event->meaning.generic->tool) &&
                is_multiplexed(target, &event->count))
                note_coverage(&found, &event->count, event->name, target->name);
    }
    VEC_EACH(event, &vm->host.events)
        if (!event->is_default)
            note_coverage(&found, event->is_unsplit ? &event->both : &event->host, event->name,
                          "the host side");
    if (!found.scaled)
        return;
    struct finding *finding = vm_snapshot_add_finding(vm, "multiplexed");
    TEXT_FORMAT(
        finding->message,
        "%zu %s, because there are too few counters:  %s of %.*s was counted for only %.0f%% of the time; "
        "fewer events give exact counts",
        found.scaled, found.scaled == 1 ? "count is an estimate" : "counts are estimates", found.event,
        text_fit(found.owner, NAME_SHOWN), found.owner, 100 * found.coverage);
}

void findings_judge(struct vm_snapshot *vm)
{
    vm->findings.count = 0;
    if (vm->has_host) {
        judge_contention(vm);
        judge_throttling(vm);
        judge_polling(vm);
    }
    if (vm->has_exits)
        judge_exits(vm);
    guest_findings_judge(vm);
    judge_suspicion(vm);
    judge_host_suspicion(vm);
    judge_multiplexing(vm);
}
