#include "analysis/merge/findings.h"

#include <inttypes.h>

#include "analysis/causes/answer.h"
#include "analysis/culprits.h"
#include "analysis/merge/observer_effect.h"
#include "base/clock.h"
#include "base/text.h"

/* A loss is worth naming when it is this share of the span, and more than a scheduler's time slice or two. */
#define LEAST_SHARE_OF_SPAN 0.05
#define LEAST_LOSS_NS (20 * NS_PER_MS)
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

/* The VM has it if it is a problem of the whole VM, and otherwise the target that it costs most. */
static void judge_cause(struct vm_snapshot *vm, enum cause_id id)
{
    struct cause cause, candidate;
    const char *subject = NULL;
    bool is_of_vm = answer_find_problem(&cause, id, vm, NULL);
    VEC_EACH(target, &vm->targets) {
        if (!is_of_vm && (!subject || target->delays.ns[id] > cause.ns) &&
            target_is_worth_showing(vm, target) && answer_find_problem(&candidate, id, vm, target)) {
            cause = candidate;
            subject = target->name;
        }
    }
    if (!is_of_vm && !subject)
        return;
    const struct cause_type *type = &cause_table[id];
    struct finding *finding = vm_snapshot_add_finding(vm, type->finding ? type->finding : type->code);
    cause_describe(&cause, subject, finding->message, sizeof finding->message);
    for (size_t i = 0; i < cause.evidence_count; i++)
        TEXT_APPEND(finding->message, "; %s", cause.evidence[i]);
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

static void judge_oom_kills(struct vm_snapshot *vm, const char *code, const char *side, uint64_t kills)
{
    if (!quantity_or_zero(kills))
        return;
    struct finding *finding = vm_snapshot_add_finding(vm, code);
    TEXT_FORMAT(finding->message,
                "the %s's OOM killer ended %" PRIu64 " process%s; the %s's kernel log says which", side,
                kills, kills == 1 ? "" : "es", side);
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
        /* The agent's own time includes that in which it reprograms the counters. */
        if (target->kind == TARGET_TOP && name_is_vmperf(target->name))
            continue;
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
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        judge_cause(vm, id);
    if (vm->has_host)
        judge_polling(vm);
    if (vm->has_guest)
        observer_effect_judge(vm);
    judge_oom_kills(vm, "guest-oom-kill", "guest", vm->guest.oom_kills);
    judge_oom_kills(vm, "host-oom-kill", "host", vm->host.host_oom_kills);
    judge_suspicion(vm);
    judge_host_suspicion(vm);
    judge_multiplexing(vm);
}
