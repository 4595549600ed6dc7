#include "count/service.h"

#include <errno.h>

#include "base/clock.h"
#include "base/text.h"
#include "count/bpf/method.h"
#include "count/budget/own_cost.h"
#include "count/counter_canary.h"
#include "count/perf/method.h"
#include "count/target/counted_target.h"
#include "count/target/counter_turns.h"
#include "count/tool_events.h"
#include "io/loop.h"
#include "perf/catalog.h"
#include "system/resources.h"
#include "waits/sampler.h"
#include "wire/count_codec.h"

enum {
    SLICE_MS = 4,
    /* Reply to a watch after this long, even if processes appear faster than we can attach to them. */
    ATTACH_TIMEOUT_MS = 5000,
};

/* The state of one collector's watch. */
struct active_watch {
    struct watch watch;
    struct loader *loader; /* while the BPF program is loaded for it */
    struct counting_context counting;
    struct counted_target *targets;
    struct tool_events *tools; /* NULL if the watch has none */
    size_t target_count, next_target;
    uv_idle_t *slices; /* runs while there is attaching to do */
    uv_timer_t *timer; /* for attaching that is due later */

    bool selection_ready, awaits_first_sample, replied;
    struct call call;
    uint64_t called_ns;
    struct own_cost first_cost;
    struct counter_canary canary;
    struct guest_resources resources;
    struct wait_sampler *waits; /* NULL unless the watch asks for them */
    struct watch_reply reply;
};

static bool stacks_are_forbidden;

void count_service_forbid_stacks(void)
{
    stacks_are_forbidden = true;
}

struct count_peer {
    struct active_watch *active; /* or NULL */
};

static void prepare_reading(const struct active_watch *active)
{
    if (active->counting.method->prepare_reading)
        active->counting.method->prepare_reading(active->counting.method_state);
}

static void read_resources(struct active_watch *active, struct guest_reading *reading)
{
    const struct counting_context *counting = &active->counting;
    guest_resources_read(
        &active->resources,
        counting->method->disk_users ? counting->method->disk_users(counting->method_state) : NULL, reading);
}

static void add_hints(struct active_watch *active)
{
    const struct selection *selection = active->counting.selection;
    for (size_t i = 0; i < active->target_count; i++) {
        const struct selection_target *target = selection_target(selection, i);
        if (target->selector < active->reply.hints.count)
            continue;
        struct selector_hint *hint = VEC_ADD(&active->reply.hints);
        if (!target->matched)
            selection_nearest(selection, i, hint->nearest, sizeof hint->nearest);
    }
}

/* Per-task events are off the CPU while the agent runs, so the canary can take as many counters as they do.
 */
static void start_canary(struct active_watch *active)
{
    const struct counting_context *counting = &active->counting;
    bool per_task = !counting->shares_counters;
    for (size_t i = 0; i < active->target_count; i++)
        per_task &= !selection_target(counting->selection, i)->everything;
    size_t counters = counting->plan.hardware_count;
    if (counting->plan.working_counters)
        counters = MIN(counters, (size_t)counting->plan.working_counters);
    counter_canary_start(&active->canary, per_task ? (int)counters : counters > 0, per_task);
}

static void reply_to_watch(struct active_watch *active)
{
    start_canary(active);
    add_hints(active);
    watch_times_init(&active->counting.times);
    prepare_reading(active);
    for (size_t i = 0; i < active->target_count; i++)
        counted_target_start(&active->targets[i]);
    tool_events_start(active->tools);
    struct guest_reading baseline = {0};
    read_resources(active, &baseline);
    guest_reading_deinit(&baseline);
    active->first_cost = own_cost_read();
    byte_vec body = {0};
    count_encode_watch_reply(&active->reply, &body);
    active->replied = true;
    call_reply(active->call, &body);
    VEC_FREE(&body);
}

static void on_slice(uv_idle_t *idle);

static void schedule_slice(struct active_watch *active)
{
    if (active->selection_ready)
        uv_idle_start(active->slices, on_slice);
}

static void on_timer(uv_timer_t *timer)
{
    schedule_slice(timer->data);
}

static void on_slice(uv_idle_t *idle)
{
    struct active_watch *active = idle->data;
    selection_sync(active->counting.selection);
    uint64_t now = clock_monotonic_ns(), due_ns = COUNTING_IDLE;
    /* Rotate which target goes first, so that a large target does not hold up the others. */
    active->next_target++;
    for (size_t i = 0; i < active->target_count; i++) {
        struct counted_target *target = &active->targets[(active->next_target + i) % active->target_count];
        uint64_t target_due_ns = counted_target_work(target, now + SLICE_MS * NS_PER_MS);
        due_ns = MIN(due_ns, target_due_ns);
        /* A slot of --top that has a new name. */
        if (active->replied && !target->is_started && target_due_ns != 0) {
            prepare_reading(active);
            counted_target_start(target);
        }
    }
    if (due_ns != 0)
        uv_idle_stop(idle);
    if (due_ns != 0 && due_ns != COUNTING_IDLE)
        loop_timer_start_within(active->timer, on_timer, quantity_rise(now, due_ns) / NS_PER_MS + 1);
    if (!active->replied && !active->awaits_first_sample &&
        (due_ns != 0 || now > active->called_ns + ATTACH_TIMEOUT_MS * NS_PER_MS))
        reply_to_watch(active);
}

static void on_first_sample(void *context)
{
    struct active_watch *active = context;
    active->awaits_first_sample = false;
    schedule_slice(active);
}

static void on_ready(void *context)
{
    struct active_watch *active = context;
    const struct wait_sampler_options waits = {active->counting.selection, !stacks_are_forbidden,
                                               on_first_sample, active};
    active->awaits_first_sample = active->watch.waits != WAITS_OFF && active->target_count > 0;
    if (active->awaits_first_sample)
        active->waits = wait_sampler_create(active->timer->loop, &active->watch, &waits);
    active->selection_ready = true;
    schedule_slice(active);
}

static void pass_on(void *context, size_t target, struct target_change change)
{
    struct active_watch *active = context;
    counted_target_change(&active->targets[target], &change);
    if (active->counting.method->work)
        schedule_slice(active);
}

static void pass_on_to_all(void *context, struct target_change change)
{
    for (size_t i = 0; i < ((struct active_watch *)context)->target_count; i++)
        pass_on(context, i, change);
}

static void on_joined(void *context, size_t target, struct tracked_process *process,
                      const struct tracked_process *parent)
{
    pass_on(context, target,
            (struct target_change){.kind = TARGET_JOINED, .process = process, .parent = parent});
}

static void on_left(void *context, size_t target, struct tracked_process *process)
{
    pass_on(context, target, (struct target_change){.kind = TARGET_LEFT, .process = process});
}

static void on_detached(void *context, size_t target, struct tracked_process *process, bool certain)
{
    pass_on(context, target,
            (struct target_change){.kind = TARGET_DETACHED, .process = process, .certain = certain});
}

static void on_replaced(void *context, size_t target)
{
    struct active_watch *active = context;
    if (selection_target(active->counting.selection, target)->cgroup) {
        pass_on(context, target, (struct target_change){.kind = TARGET_CGROUPS_REPLACED});
        return;
    }
    wait_sampler_restart_target(active->waits, target);
    counted_target_deinit(&active->targets[target]);
    counted_target_init(&active->targets[target], &active->counting, target);
    schedule_slice(active);
}

static void on_cpu_online(void *context, int cpu)
{
    pass_on_to_all(context, (struct target_change){.kind = TARGET_CPU_ONLINE, .cpu = cpu});
}

static void on_overrun(void *context)
{
    pass_on_to_all(context, (struct target_change){.kind = TARGET_EVENTS_LOST});
}

static void on_undecided(void *context, size_t target)
{
    ((struct active_watch *)context)->targets[target].total.cause = INCOMPLETE_MISSED;
}

static void on_thread(void *context, size_t target, struct tracked_process *process,
                      const struct task_event *event)
{
    pass_on(context, target,
            (struct target_change){.kind = TARGET_THREAD_EVENT, .process = process, .event = event});
}

static const struct selection_listener listener = {.ready = on_ready,
                                                   .joined = on_joined,
                                                   .left = on_left,
                                                   .detached = on_detached,
                                                   .replaced = on_replaced,
                                                   .cpu_online = on_cpu_online,
                                                   .overrun = on_overrun,
                                                   .undecided = on_undecided,
                                                   .thread = on_thread};

static void active_watch_destroy(struct active_watch *active)
{
    if (!active)
        return;
    loader_cancel(active->loader);
    wait_sampler_destroy(active->waits);
    loop_handle_destroy(active->slices);
    loop_handle_destroy(active->timer);
    for (size_t i = 0; i < active->target_count; i++)
        counted_target_deinit(&active->targets[i]);
    free(active->targets);
    selection_destroy(active->counting.selection);
    watch_times_deinit(&active->counting.times);
    if (active->counting.method)
        active->counting.method->close(active->counting.method_state);
    guest_resources_deinit(&active->resources);
    event_plan_deinit(&active->counting.plan);
    tool_events_destroy(active->tools);
    watch_reply_deinit(&active->reply);
    watch_deinit(&active->watch);
    free(active);
}

static bool is_asked_for(const char *method)
{
    const char *wanted = getenv("VMPERF_COUNTING");
    return text_equal(wanted ? wanted : "", method);
}

/* Sets the reason if the watch may not. An empty watch only ends an earlier one. */
static bool may_share(struct active_watch *active)
{
    struct error *reason = &active->counting.method_reason;
    if (is_asked_for("per-task"))
        return error_set(reason, "VMPERF_COUNTING is per-task in the agent's environment") == 0;
    return active->watch.selectors.count > 0 &&
           bpf_method_check(&active->counting, &active->watch, reason) == 0;
}

/* Shared counters wherever they work, unless VMPERF_COUNTING asks for one method. */
static int open_method(struct active_watch *active, struct loader *loader, struct error *error)
{
    struct counting_context *counting = &active->counting;
    uv_loop_t *loop = peer_loop(active->call.peer);
    if (!is_asked_for("") && !is_asked_for("shared") && !is_asked_for("per-task"))
        return error_set(error, "VMPERF_COUNTING must be shared or per-task, not \"%.40s\"",
                         getenv("VMPERF_COUNTING"));
    if (may_share(active) &&
        bpf_method_open(counting, loop, &active->watch, loader, &counting->method_reason) == 0)
        return 0;
    if (is_asked_for("shared") && active->watch.selectors.count > 0)
        return error_set(error, "VMPERF_COUNTING is shared: %s", counting->method_reason.text);
    return perf_method_open(counting, loop, &active->watch, error);
}

/* Takes over what `taken` holds. */
static struct active_watch *active_watch_create(struct call call, const struct watch *taken)
{
    struct active_watch *active = NEW(struct active_watch);
    *active = (struct active_watch){.watch = *taken, .call = call, .called_ns = clock_monotonic_ns()};
    struct watch *watch = &active->watch;
    const struct perf_machine machine = perf_this_machine();
    if (perf_expand_patterns(&machine, &watch->events)) {
        active->reply.expanded = watch->events;
        VEC_UNSHARE(&active->reply.expanded);
    }
    struct counting_context *counting = &active->counting;
    counting->per_process = watch->per_process;
    counting->per_thread = watch->per_thread;
    event_plan_init(&counting->plan, watch, &active->reply);
    return active;
}

static void start_counting(void *context)
{
    struct count_peer *collector = context;
    struct active_watch *active = collector->active;
    struct counting_context *counting = &active->counting;
    const struct watch *watch = &active->watch;
    uv_loop_t *loop = peer_loop(active->call.peer);
    struct error error;
    struct loader *loader = active->loader;
    active->loader = NULL;
    if (open_method(active, loader, &error) == 0) {
        counting->free_rows = counting->row_limit = process_rows_limit(watch->events.count);
        enum selection_mode mode = counting->shares_counters             ? SELECTION_BY_RECORDS
                                   : counting->plan.can_exclude_children ? SELECTION_PLAIN
                                                                         : SELECTION_ALWAYS_INHERITS;
        counting->selection = selection_create(loop, watch, mode, &listener, active, &error);
    }
    if (!counting->selection) {
        call_decline(active->call, error.text);
        active_watch_destroy(active);
        collector->active = NULL;
        return;
    }
    counter_turns_explain(&counting->plan, &active->reply);
    active->reply.time_ns = clock_monotonic_ns();
    active->tools = tool_events_create(&counting->plan, counting->selection);
    active->timer = loop_timer_create(loop, active);
    active->slices = loop_idle_create(loop, active);
    active->target_count = selection_target_count(counting->selection);
    active->targets = memory_allocate(MAX(active->target_count, 1), sizeof *active->targets);
    for (size_t i = 0; i < active->target_count; i++)
        counted_target_init(&active->targets[i], counting, i);
}

static void handle_watch(void *state, struct call call, struct wire_bytes request)
{
    struct count_peer *collector = state;
    if (collector->active && !collector->active->replied)
        call_decline(collector->active->call, "a later watch has replaced this one");
    active_watch_destroy(collector->active);
    collector->active = NULL;

    struct watch watch = {0};
    struct error error;
    if (count_decode_watch(request, &watch, &error) < 0) {
        if (error.code == ENOTSUP)
            call_decline(call, error.text);
        else
            call_reject(call, &error);
        watch_deinit(&watch);
        return;
    }
    struct active_watch *active = collector->active = active_watch_create(call, &watch);
    if (may_share(active))
        active->loader = bpf_method_prepare(peer_loop(call.peer), start_counting, collector);
    if (!active->loader)
        start_counting(collector);
}

static void handle_read(void *state, struct call call, struct wire_bytes request)
{
    (void)request;
    struct active_watch *active = ((struct count_peer *)state)->active;
    if (!active || !active->replied) {
        call_decline(call, "nothing is being watched yet");
        return;
    }
    struct selection *selection = active->counting.selection;
    selection_sync(selection);
    prepare_reading(active);
    struct guest_reading reading = {.time_ns = clock_monotonic_ns()};
    watch_times_advance(&active->counting.times);
    wait_sampler_read_guest(active->waits, &reading);
    for (size_t i = 0; i < active->target_count; i++) {
        if (selection_target(selection, i)->vacant)
            continue;
        struct target_reading *target = VEC_ADD(&reading.targets);
        counted_target_read(&active->targets[i], target);
        wait_sampler_read_target(active->waits, i, target);
    }
    tool_events_read(active->tools, &reading);
    read_resources(active, &reading);
    reading.counter_losses = active->canary.counters ? counter_canary_read(&active->canary) : UNMEASURED;
    struct own_cost cost = own_cost_read();
    const struct watch_times *times = &active->counting.times;
    reading.guest_busy_ns = times->is_measured ? times->busy_ns : UNMEASURED;
    reading.guest_idle_ns = times->is_measured ? times->idle_ns : UNMEASURED;
    reading.guest_steal_ns = times->is_measured && times->busy.last.steal_ns ? times->steal_ns : UNMEASURED;
    reading.overhead_guest_ns = cost.ns - active->first_cost.ns;
    reading.overhead_budgeted_ns = cost.budgeted_ns - active->first_cost.budgeted_ns;
    reading.overhead_exits = cost.pmu_accesses - active->first_cost.pmu_accesses;
    byte_vec body = {0};
    count_encode_reading(&reading, &body);
    call_reply(call, &body);
    VEC_FREE(&body);
    guest_reading_deinit(&reading);

    /* Re-rank just after a reading, so that a name that drops out of --top has no unreported counts. */
    selection_refresh(selection);
    schedule_slice(active);
}

static void *open_collector(void *shared, struct peer *peer)
{
    (void)shared, (void)peer;
    return NEW(struct count_peer);
}

static void close_collector(void *state)
{
    struct count_peer *collector = state;
    active_watch_destroy(collector->active);
    free(collector);
}

static const struct method methods[] = {
    {METHOD_WATCH, handle_watch}, {METHOD_WATCH_2, handle_watch}, {METHOD_READ, handle_read}, {0}};

const struct service count_service = {
    .methods = methods, .peer_open = open_collector, .peer_close = close_collector};

struct selection *count_selection(const struct peer *peer)
{
    const struct count_peer *collector = peer_service_state(peer, &count_service);
    return collector && collector->active ? collector->active->counting.selection : NULL;
}
