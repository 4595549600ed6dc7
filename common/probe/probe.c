#include "probe/probe.h"

#include "base/scope.h"
#include "base/text.h"
#include "diagnose/outcome.h"
#include "perf/counter.h"
#include "perf/ring.h"
#include "probe/capacity.h"
#include "probe/gather.h"
#include "probe/holders.h"
#include "probe/probe_context.h"
#include "probe/sandbox.h"
#include "probe/trial.h"

enum {
    SAMPLE_PERIOD = 200000,
    SAMPLE_RUNS = 2,
};

static void try_alone(struct probe_context *context, struct event_facts *event)
{
    struct probe_event opened =
        probe_open_event(context, event->name, (struct probe_open_options){.group_fd = -1});
    event->kind = opened.kind;
    event->open = opened.result;
    event->is_model_specific = opened.is_model_specific;
    if (opened.fd < 0)
        return;
    if (event->kind != KIND_SOFTWARE)
        event->alone = trial_best(opened.fd, event->kind);
    close(opened.fd);

    /*
     * CPU-wide events are scheduled first, even when multiplexed. Only a pinned event takes priority over
     * them, as KVM's do. One that is pinned to this thread is never in the way of a vCPU.
     */
    bool multiplexed = event->alone.running_ns == 0 || event->alone.running_ns < event->alone.enabled_ns;
    if (event->kind == KIND_SOFTWARE || !multiplexed || context->pin_events)
        return;
    context->pin_events = true;
    AUTO_CLOSE int pinned =
        probe_open_event(context, event->name, (struct probe_open_options){.group_fd = -1}).fd;
    struct trial trial = pinned < 0 ? (struct trial){0} : trial_best(pinned, event->kind);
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
        events[i]->together = trial_best(fds[i], events[i]->kind);
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
}

static void count_counters(struct probe_context *context, struct machine_facts *machine)
{
    struct group_capacity capacity = capacity_of_group(context, "cycles", "instructions");
    if (capacity.offered == 0)
        return;
    machine->counters_offered = capacity.offered;
    machine->counters_free = capacity.free;
    machine->counters = capacity.working;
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
    for (int run = 0; run < SAMPLE_RUNS * TRIAL_ATTEMPTS && (run < SAMPLE_RUNS || samples == 0); run++) {
        counted = quantity_add(counted, trial_run(fd, opened.kind).count);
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

int probe_machine(const struct probe_request *request, bool is_crowded, struct machine_facts *machine,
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
    context.exclude_others = is_crowded;
    context.pin_events = is_crowded || request->is_for_guests;
    struct event_facts software = {.name = "task-clock"};
    try_alone(&context, &software);
    machine->software = software.open;
    add_event(&context, machine, "cycles");
    add_event(&context, machine, "instructions");
    for (size_t i = 0; i < request->required_count; i++)
        add_event(&context, machine, request->required[i]);
    if (!is_crowded)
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

void probe_one_event(const char *name, bool is_crowded, struct event_facts *event)
{
    struct probe_context context;
    probe_context_init_pinned(&context);
    context.pin_events = context.exclude_others = is_crowded;
    *event = (struct event_facts){0};
    TEXT_COPY(event->name, name);
    try_alone(&context, event);
    probe_context_deinit(&context);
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
