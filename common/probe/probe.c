#include "probe/probe.h"

#include "base/scope.h"
#include "base/text.h"
#include "diagnose/outcome.h"
#include "perf/counter.h"
#include "perf/ring.h"
#include "probe/gather.h"
#include "probe/holders.h"
#include "probe/probe_context.h"
#include "probe/sandbox.h"
#include "probe/workload.h"

enum {
    /*
     * A single run can be disturbed, for example when the host migrates the vCPU. A real fault shows every
     * time.
     */
    ATTEMPTS = 3,
    COUNTERS_MAX = 34,
    SAMPLE_PERIOD = 200000,
    SAMPLE_RUNS = 2,
};

static struct trial trial_between(uint64_t rounds, struct perf_value before, struct perf_value after)
{
    uint64_t enabled_ns = MIN(quantity_rise(before.enabled_ns, after.enabled_ns), QUANTITY_MAX);
    uint64_t running_ns = MIN(quantity_rise(before.running_ns, after.running_ns), enabled_ns);
    return (struct trial){rounds, MIN(after.raw - before.raw, QUANTITY_MAX), enabled_ns, running_ns};
}

static struct trial run_trial(int fd, enum event_kind kind)
{
    struct perf_value before = {0}, after = {0};
    bool readable = perf_read(fd, &before) == 0;
    uint64_t rounds = workload_run(kind);
    /* A pinned event that found no counter cannot be read. */
    if (!readable || perf_read(fd, &after) < 0)
        return (struct trial){.rounds = rounds};
    return trial_between(rounds, before, after);
}

static bool is_clean(enum event_kind kind, const struct trial *trial)
{
    return trial->running_ns == trial->enabled_ns && outcome_is_good(outcome_of_trial(kind, trial));
}

static struct trial best_trial(int fd, enum event_kind kind)
{
    struct trial best = run_trial(fd, kind);
    for (int attempt = 1; attempt < ATTEMPTS && !is_clean(kind, &best); attempt++) {
        struct trial next = run_trial(fd, kind);
        if (is_clean(kind, &next) || best.running_ns == 0)
            best = next;
    }
    return best;
}

static void try_alone(struct probe_context *context, struct event_facts *event)
{
    struct probe_event opened =
        probe_open_event(context, event->name, (struct probe_open_options){.group_fd = -1});
    event->kind = opened.kind;
    event->open = opened.result;
    if (opened.fd < 0)
        return;
    if (event->kind != KIND_SOFTWARE)
        event->alone = best_trial(opened.fd, event->kind);
    close(opened.fd);

    /*
     * CPU-wide events are scheduled first, even when multiplexed. Only a pinned event takes priority over
     * them.
     */
    bool multiplexed = event->alone.running_ns == 0 || event->alone.running_ns < event->alone.enabled_ns;
    if (event->kind == KIND_SOFTWARE || !multiplexed || context->runs_vms || context->pin_events)
        return;
    context->pin_events = true;
    AUTO_CLOSE int pinned =
        probe_open_event(context, event->name, (struct probe_open_options){.group_fd = -1}).fd;
    struct trial trial = pinned < 0 ? (struct trial){0} : best_trial(pinned, event->kind);
    context->pin_events = trial.running_ns > 0;
    if (context->pin_events)
        event->alone = trial;
}

static void add_event(struct probe_context *context, struct machine_facts *machine, const char *name)
{
    if (machine_facts_event(machine, name))
        return;
    struct event_facts *event = &machine->events[machine->event_count++];
    TEXT_COPY(event->name, facts_event_name(name));
    try_alone(context, event);
}

static bool is_required(const struct probe_request *request, const struct event_facts *event)
{
    for (size_t i = 0; i < request->required_count; i++)
        if (text_equal(facts_event_name(request->required[i]), event->name))
            return true;
    return false;
}

static void try_together(struct probe_context *context, const struct probe_request *request,
                         struct machine_facts *machine)
{
    struct event_facts *events[FACTS_EVENTS_MAX];
    int fds[FACTS_EVENTS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < machine->event_count; i++) {
        struct event_facts *event = &machine->events[i];
        if (event->kind == KIND_SOFTWARE || !is_required(request, event) ||
            !outcome_is_good(outcome_alone(event)))
            continue;
        events[count] = event;
        fds[count] = probe_open_event(context, event->name, (struct probe_open_options){.group_fd = -1}).fd;
        count += fds[count] >= 0;
    }
    for (size_t i = 0; count > 1 && i < count; i++)
        events[i]->together = best_trial(fds[i], events[i]->kind);
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
}

struct probe_group {
    int fds[COUNTERS_MAX];
    enum event_kind kinds[COUNTERS_MAX];
    size_t count;
};

static bool group_add(struct probe_context *context, struct probe_group *group, const char *name)
{
    struct probe_open_options options = {.group_fd = group->count ? group->fds[0] : -1, .grouped = true};
    struct probe_event opened = probe_open_event(context, name, options);
    if (opened.fd < 0)
        return false;
    group->kinds[group->count] = opened.kind;
    group->fds[group->count++] = opened.fd;
    return true;
}

/* Returns how many of the group's events count correctly, or -1 if the group is not scheduled. */
static int64_t group_run(const struct probe_group *group)
{
    struct perf_value before[COUNTERS_MAX], after[COUNTERS_MAX];
    if (probe_start_group(group->fds[0]) < 0 || perf_read_group(group->fds[0], before, group->count) < 0)
        return -1;
    uint64_t rounds = workload_run(KIND_INSTRUCTIONS);
    if (perf_read_group(group->fds[0], after, group->count) < 0 || after->running_ns == before->running_ns)
        return -1;
    int64_t correct = 0;
    for (size_t i = 0; i < group->count; i++) {
        struct trial trial = trial_between(rounds, before[i], after[i]);
        correct += outcome_is_good(outcome_of_trial(group->kinds[i], &trial));
    }
    return correct;
}

/*
 * The kernel refuses to open a group that needs more counters than the PMU reports, and only schedules one
 * that fits in the free counters.
 */
static void count_counters(struct probe_context *context, struct machine_facts *machine)
{
    struct probe_group group = {0};
    group_add(context, &group, "cycles");
    while (group.count < COUNTERS_MAX && group_add(context, &group, "instructions"))
        continue;
    if (group.count == 0)
        return;
    machine->counters_offered = (int64_t)group.count;
    machine->counters = -1;
    while (group.count > 0 && (machine->counters = group_run(&group)) < 0)
        close(group.fds[--group.count]);
    machine->counters_free = (int64_t)group.count;
    machine->counters = MAX(machine->counters, 0);
    for (int attempt = 1; attempt < ATTEMPTS && machine->counters < machine->counters_free; attempt++) {
        int64_t correct = group_run(&group);
        machine->counters = MAX(machine->counters, correct);
    }
    while (group.count > 0)
        close(group.fds[--group.count]);
}

static void count_sample(void *context, const void *record, size_t size)
{
    (void)size;
    *(int64_t *)context += ((const struct perf_event_header *)record)->type == PERF_RECORD_SAMPLE;
}

static int64_t count_samples(struct probe_context *context, const char *name)
{
    struct probe_event opened =
        probe_open_event(context, name, (struct probe_open_options){.group_fd = -1, .period = SAMPLE_PERIOD});
    if (opened.fd < 0)
        return opened.result == OPEN_EOPNOTSUPP ? 0 : FACT_UNKNOWN;
    AUTO_CLOSE int fd = opened.fd;
    struct perf_ring ring = {0};
    if (perf_ring_init(&ring, fd, 1, NULL) < 0)
        return FACT_UNKNOWN;
    int64_t samples = 0;
    uint64_t counted = 0;
    for (int run = 0; run < SAMPLE_RUNS * ATTEMPTS && (run < SAMPLE_RUNS || samples == 0); run++) {
        counted = quantity_add(counted, run_trial(fd, opened.kind).count);
        perf_ring_drain(&ring, count_sample, &samples);
    }
    perf_ring_deinit(&ring);
    return samples == 0 && counted < SAMPLE_PERIOD ? FACT_UNKNOWN : samples;
}

static bool has_outcome(const struct machine_facts *machine, const char *name, enum outcome outcome)
{
    return outcome_alone(machine_facts_event(machine, name)) == outcome;
}

static void probe_thoroughly(struct probe_context *context, struct machine_facts *machine)
{
    for (size_t i = 0; facts_common_event(i); i++)
        add_event(context, machine, facts_common_event(i));
    count_counters(context, machine);
    if (has_outcome(machine, "instructions", OUTCOME_CORRECT))
        machine->samples = count_samples(context, "instructions");
    else if (has_outcome(machine, "cycles", OUTCOME_CORRECT))
        machine->samples = count_samples(context, "cycles");
}

static bool lacks_free_counters(const struct machine_facts *machine)
{
    for (size_t i = 0; i < machine->event_count; i++)
        if (outcome_alone(&machine->events[i]) == OUTCOME_UNSCHEDULED)
            return true;
    return machine->counters_free < machine->counters_offered;
}

static int probe(const struct probe_request *request, bool is_host, struct machine_facts *machine,
                 struct error *error)
{
    machine_facts_init(machine);
    gather_identity("", machine);
    gather_cpu(machine);
    gather_settings("", machine);
    gather_kernel_log("", machine);
    bool fatal = sandbox_examine(machine);

    struct probe_context context;
    probe_context_init(&context, machine, request, fatal);
    context.runs_vms |= is_host;
    struct event_facts software = {.name = "task-clock"};
    try_alone(&context, &software);
    machine->software = software.open;
    add_event(&context, machine, "cycles");
    add_event(&context, machine, "instructions");
    for (size_t i = 0; i < request->required_count; i++)
        add_event(&context, machine, request->required[i]);
    try_together(&context, request, machine);
    if (request->thorough)
        probe_thoroughly(&context, machine);
    probe_context_deinit(&context);

    if (context.resource_errno)
        return error_errno(error, context.resource_errno, "cannot open a counter");
    if (lacks_free_counters(machine))
        holders_find("", machine);
    return 0;
}

int probe_machine(const struct probe_request *request, struct machine_facts *machine, struct error *error)
{
    return probe(request, false, machine, error);
}

int probe_host(const struct probe_request *request, struct machine_facts *machine, struct error *error)
{
    return probe(request, true, machine, error);
}

bool probe_still_holds(const struct machine_facts *machine)
{
    AUTO_FREE struct machine_facts *now = memory_copy(machine, sizeof *machine);
    gather_settings("", now);
    if (now->paranoid != machine->paranoid || now->nmi_watchdog != machine->nmi_watchdog ||
        now->core_pmus != machine->core_pmus)
        return false;

    struct probe_context context;
    struct event_facts event = {.name = "instructions"};
    probe_context_init(&context, machine, NULL, machine->software == OPEN_SIGSYS);
    try_alone(&context, &event);
    probe_context_deinit(&context);
    return !context.resource_errno && has_outcome(machine, event.name, outcome_alone(&event));
}
