#include "analysis/causes/answer.h"

#include <inttypes.h>
#include <math.h>

#include "analysis/causes/explain.h"
#include "analysis/causes/settings.h"
#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "base/clock.h"
#include "base/text.h"

#define SHORTEST_SPAN_NS (200 * NS_PER_MS)
#define LEAST_SHARE 0.03
#define LEAST_SHOWN_CPUS 0.02
/* Below this many CPUs of activity, something mostly sleeps. */
#define SLEEPY_CPUS 0.5
/* A guest's times may exceed what is possible by this factor and this many CPUs, as the two sides read at
 * different moments. */
#define TOLERATED_FACTOR 1.25
#define TOLERATED_CPUS 0.1

/* Why nothing can be told, and what to do about it. */
struct doubt {
    const char *reason, *remedy;
};

void cause_add_evidence(struct cause *cause, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (cause->evidence_count < CAUSE_EVIDENCE_MAX)
        text_vformat(cause->evidence[cause->evidence_count++], CAUSE_SENTENCE_SIZE, format, arguments);
    va_end(arguments);
}

void cause_blame(struct cause *cause, const char *kind, const char *name, uint64_t pid)
{
    cause->culprit = (struct culprit){.kind = kind, .pid = (uint32_t)pid};
    TEXT_COPY(cause->culprit.name, name);
}

void cause_name_neighbours_process(struct cause *cause, const struct vm_snapshot *vm,
                                   const struct list_row *holder, enum row_kind resource)
{
    VEC_EACH(process, &vm->neighbours) {
        if (holder->kind != ROW_VM || process->id != holder->id || process->kind != resource)
            continue;
        TEXT_COPY(cause->culprit.process, process->name);
        TEXT_APPEND(cause->message, " (its busiest process%s: %s)",
                    vm->neighbours_came_later ? " just afterwards" : "", process->name);
        return;
    }
}

void cause_cite_quotas(struct cause *cause, const struct list *quotas)
{
    const struct list_row *first = quotas->items;
    if (quotas->count > 0 && first->figures[QUOTA_NS] != UNMEASURED &&
        first->figures[QUOTA_PERIOD_NS] != UNMEASURED)
        cause_add_evidence(cause, "cpu.max of %s is %" PRIu64 " %" PRIu64, first->name,
                           first->figures[QUOTA_NS] / 1000, first->figures[QUOTA_PERIOD_NS] / 1000);
    if (quotas->count > 1)
        cause_add_evidence(cause, "%s%zu cgroups were throttled, each by a quota of its own",
                           quotas->count >= LIST_ROWS_MAX ? "at least " : "", quotas->count);
}

static bool exceeds(double cpus, double most)
{
    return cpus > most * TOLERATED_FACTOR + TOLERATED_CPUS;
}

/* A guest is not trusted: its times must fit its threads, its vCPUs, and what the host saw. */
static bool is_believable(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    double cpus = derived_ratio(target->cpu_ns, target->span_ns);
    uint64_t waits_ns =
        quantity_add(quantity_add(target->queued_ns, target->guest_throttled_ns),
                     quantity_add(quantity_add(target->io_wait_ns, target->blocked_ns), target->stopped_ns));
    double on_cpu = derived_ratio(quantity_add(target->running_ns, target->stolen_ns), target->span_ns);
    double threads = cpus + derived_ratio(quantity_or_zero(waits_ns), target->span_ns);
    /* The host covers all of the run, unless the VMM ended. */
    double host_cpus = derived_ratio(delays_active_ns(&vm->delays), vm->delays.span_ns) *
                       derived_ratio(vm->span_ns, target->span_ns);
    /* A reading can be late by half a second, which a short span does not even out. */
    return !exceeds(derived_ratio(target->span_ns, vm->span_ns + NS_PER_SECOND / 2), 1) &&
           !exceeds(on_cpu, cpus) && !exceeds(cpus, on_cpu) &&
           !(target->kind != TARGET_ALL && exceeds(threads, (double)target->threads)) &&
           !(vm->vm.vcpus && exceeds(cpus, vm->vm.vcpus)) && !exceeds(cpus, host_cpus);
}

static struct doubt doubt_of_target(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    if (target->delays.span_ns < SHORTEST_SPAN_NS)
        return (struct doubt){vm->vm.state == VM_STATE_PAUSED ? "its VM is paused"
                                                              : "the agent gave too few readings of it",
                              "measure for longer, while the VM runs and its agent is connected"};
    if (target->processes == 0 && target->cpu_ns == 0)
        return (struct doubt){"it had no process",
                              "check the selector; without one, the busiest names are shown"};
    if (target->incomplete == INCOMPLETE_DENIED || target->incomplete == INCOMPLETE_LIMIT)
        return (struct doubt){"some of its threads were not measured",
                              "run the agent as root, or select fewer processes"};
    if (!is_believable(vm, target))
        return (struct doubt){"the guest's times contradict each other or the host's",
                              "go by the VM's own causes, and check the guest's clock and its agent"};
    return (struct doubt){0};
}

static struct doubt doubt_of(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    if (vm->is_total && vm->span_ns < SHORTEST_SPAN_NS)
        return (struct doubt){"the measurement was too short", "measure for a second or more"};
    if (target)
        return doubt_of_target(vm, target);
    if (!vm->delays.span_ns)
        return (struct doubt){"the VM was not measured from its host", "run vmperf as root on the VM's host"};
    return (struct doubt){0};
}

static const struct delays *delays_in(struct subject subject)
{
    return subject.target ? &subject.target->delays : &subject.vm->delays;
}

static void explain(struct cause *cause, enum cause_id id, uint64_t ns, uint64_t base_ns,
                    struct subject subject)
{
    static void (*const functions[CAUSE_COUNT])(struct cause *, struct subject) = {
#define CAUSE(id, ...) explain_##id,
#include "model/causes.def"
    };
    *cause = (struct cause){.id = id,
                            .ns = ns,
                            .layer = cause_table[id].layer,
                            .share = derived_ratio(ns, base_ns),
                            .is_estimate = delays_is_estimate(delays_in(subject), id) || id == CAUSE_upstream,
                            .is_problem = delays_is_problem(delays_in(subject), id)};
    TEXT_COPY(cause->message, cause_table[id].label);
    functions[id](cause, subject);
    cause_find_setting(cause, subject);
}

static int problems_first(const void *left, const void *right)
{
    const struct cause *one = left, *other = right;
    if (one->is_problem != other->is_problem)
        return other->is_problem - one->is_problem;
    return one->ns != other->ns ? (one->ns < other->ns) - (one->ns > other->ns)
                                : (int)one->id - (int)other->id;
}

void answer_find(struct answer *answer, const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    const struct subject subject = {vm, target};
    struct doubt doubt = doubt_of(vm, target);
    *answer = (struct answer){.base_ns = UNMEASURED};
    if (doubt.reason) {
        struct cause *cause = VEC_ADD(&answer->causes);
        *cause = (struct cause){.id = CAUSE_not_enough_evidence, .ns = UNMEASURED, .share = 1};
        TEXT_COPY(cause->message, doubt.reason);
        TEXT_COPY(cause->advice, doubt.remedy);
        return;
    }
    struct delays delays = *delays_in(subject);
    /* Replies that hold nothing up are listed, unless that would dilute a problem. */
    if (target && !delays_has_problem(&delays))
        delays.ns[CAUSE_upstream] = MIN(quantity_or_zero(target->upstream_ns), QUANTITY_MAX / 4);
    uint64_t active_ns = delays_active_ns(&delays);
    /* Without its waits, what one thread did not spend on a CPU may have been sleep or any of them. */
    bool knows_waits = !target || target->kind == TARGET_ALL || delays.is_measured[CAUSE_guest_contention];
    answer->base_is_span = !delays_has_problem(&delays) &&
                           derived_ratio(active_ns, delays.span_ns) < (knows_waits ? SLEEPY_CPUS : 1);
    answer->base_ns = answer->base_is_span ? delays.span_ns : active_ns;
    delays.ns[knows_waits ? CAUSE_sleeping : CAUSE_not_enough_evidence] += answer->base_ns - active_ns;
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        if (derived_ratio(delays.ns[id], answer->base_ns) >= LEAST_SHARE)
            explain(VEC_ADD(&answer->causes), id, delays.ns[id], answer->base_ns, subject);
    VEC_SORT(&answer->causes, problems_first);
}

void answer_deinit(struct answer *answer)
{
    VEC_FREE(&answer->causes);
}

bool answer_find_problem(struct cause *cause, enum cause_id id, const struct vm_snapshot *vm,
                         const struct target_snapshot *target)
{
    const struct subject subject = {vm, target};
    const struct delays *delays = delays_in(subject);
    if (!delays_is_problem(delays, id) || doubt_of(vm, target).reason)
        return false;
    explain(cause, id, delays->ns[id], delays_active_ns(delays), subject);
    return true;
}

bool answer_is_doubtful(const struct answer *answer)
{
    return answer->causes.items[0].id == CAUSE_not_enough_evidence;
}

bool target_is_worth_showing(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    return target->kind != TARGET_TOP ||
           (!name_is_vmperf(target->name) &&
            derived_ratio(delays_active_ns(&target->delays), vm->span_ns) >= LEAST_SHOWN_CPUS);
}

void cause_describe(const struct cause *cause, const char *subject, char *text, size_t size)
{
    text_format(text, size, "%s spends %s%.0f%% of its active time %s", subject ? subject : "the VM",
                cause->is_estimate ? "~" : "", 100 * cause->share, cause->message);
}
