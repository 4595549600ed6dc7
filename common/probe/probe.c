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
    /* One run may be upset, as when the host moves the vCPU. A fault is there every time. */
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

static void try_alone(struct bench *bench, struct event_facts *event)
{
    struct bench_event opened = bench_open(bench, event->name, (struct bench_options){.group_fd = -1});
    event->kind = opened.kind;
    event->open = opened.result;
    if (opened.fd < 0)
        return;
    if (event->kind != KIND_SOFTWARE)
        event->alone = best_trial(opened.fd, event->kind);
    close(opened.fd);

    /* Events that count whole CPUs go first, though they take turns. Only a pinned one gets past them. */
    bool crowded_out = event->alone.running_ns == 0 || event->alone.running_ns < event->alone.enabled_ns;
    if (event->kind == KIND_SOFTWARE || !crowded_out || bench->runs_vms || bench->pins)
        return;
    bench->pins = true;
    AUTO_CLOSE int pinned = bench_open(bench, event->name, (struct bench_options){.group_fd = -1}).fd;
    struct trial trial = pinned < 0 ? (struct trial){0} : best_trial(pinned, event->kind);
    bench->pins = trial.running_ns > 0;
    if (bench->pins)
        event->alone = trial;
}

static void add_event(struct bench *bench, struct machine_facts *machine, const char *name)
{
    if (machine_facts_event(machine, name))
        return;
    struct event_facts *event = &machine->events[machine->event_count++];
    TEXT_COPY(event->name, facts_event_name(name));
    try_alone(bench, event);
}

static bool is_required(const struct probe_request *request, const struct event_facts *event)
{
    for (size_t i = 0; i < request->required_count; i++)
        if (text_equal(facts_event_name(request->required[i]), event->name))
            return true;
    return false;
}

static void try_together(struct bench *bench, const struct probe_request *request,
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
        fds[count] = bench_open(bench, event->name, (struct bench_options){.group_fd = -1}).fd;
        count += fds[count] >= 0;
    }
    for (size_t i = 0; count > 1 && i < count; i++)
        events[i]->together = best_trial(fds[i], events[i]->kind);
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
}

struct group {
    int fds[COUNTERS_MAX];
    enum event_kind kinds[COUNTERS_MAX];
    size_t count;
};

static bool group_add(struct bench *bench, struct group *group, const char *name)
{
    struct bench_options options = {.group_fd = group->count ? group->fds[0] : -1, .grouped = true};
    struct bench_event opened = bench_open(bench, name, options);
    if (opened.fd < 0)
        return false;
    group->kinds[group->count] = opened.kind;
    group->fds[group->count++] = opened.fd;
    return true;
}

/* How many members count rightly, or -1 if the group gets no counters. */
static int64_t group_run(const struct group *group)
{
    struct perf_value before[COUNTERS_MAX], after[COUNTERS_MAX];
    if (bench_start_group(group->fds[0]) < 0 || perf_read_group(group->fds[0], before, group->count) < 0)
        return -1;
    uint64_t rounds = workload_run(KIND_INSTRUCTIONS);
    if (perf_read_group(group->fds[0], after, group->count) < 0 || after->running_ns == before->running_ns)
        return -1;
    int64_t right = 0;
    for (size_t i = 0; i < group->count; i++) {
        struct trial trial = trial_between(rounds, before[i], after[i]);
        right += outcome_is_good(outcome_of_trial(group->kinds[i], &trial));
    }
    return right;
}

/* The kernel refuses a group that is larger than the PMU claims to be, and schedules one that fits what is
 * free. */
static void count_counters(struct bench *bench, struct machine_facts *machine)
{
    struct group group = {0};
    group_add(bench, &group, "cycles");
    while (group.count < COUNTERS_MAX && group_add(bench, &group, "instructions"))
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
        int64_t right = group_run(&group);
        machine->counters = MAX(machine->counters, right);
    }
    while (group.count > 0)
        close(group.fds[--group.count]);
}

static void note_sample(void *context, const void *record, size_t size)
{
    (void)size;
    *(int64_t *)context += ((const struct perf_event_header *)record)->type == PERF_RECORD_SAMPLE;
}

static int64_t count_samples(struct bench *bench, const char *name)
{
    struct bench_event opened =
        bench_open(bench, name, (struct bench_options){.group_fd = -1, .period = SAMPLE_PERIOD});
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
        perf_ring_drain(&ring, note_sample, &samples);
    }
    perf_ring_deinit(&ring);
    return samples == 0 && counted < SAMPLE_PERIOD ? FACT_UNKNOWN : samples;
}

static bool fares(const struct machine_facts *machine, const char *name, enum outcome outcome)
{
    return outcome_alone(machine_facts_event(machine, name)) == outcome;
}

static void probe_thoroughly(struct bench *bench, struct machine_facts *machine)
{
    for (size_t i = 0; facts_common_event(i); i++)
        add_event(bench, machine, facts_common_event(i));
    count_counters(bench, machine);
    if (fares(machine, "instructions", OUTCOME_RIGHT))
        machine->samples = count_samples(bench, "instructions");
    else if (fares(machine, "cycles", OUTCOME_RIGHT))
        machine->samples = count_samples(bench, "cycles");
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

    struct bench bench;
    bench_init(&bench, machine, request, fatal);
    bench.runs_vms |= is_host;
    struct event_facts software = {.name = "task-clock"};
    try_alone(&bench, &software);
    machine->software = software.open;
    add_event(&bench, machine, "cycles");
    add_event(&bench, machine, "instructions");
    for (size_t i = 0; i < request->required_count; i++)
        add_event(&bench, machine, request->required[i]);
    try_together(&bench, request, machine);
    if (request->thorough)
        probe_thoroughly(&bench, machine);
    bench_deinit(&bench);

    if (bench.shortage)
        return error_errno(error, bench.shortage, "cannot open a counter");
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

    struct bench bench;
    struct event_facts event = {.name = "instructions"};
    bench_init(&bench, machine, NULL, machine->software == OPEN_SIGSYS);
    try_alone(&bench, &event);
    bench_deinit(&bench);
    return !bench.shortage && fares(machine, event.name, outcome_alone(&event));
}
