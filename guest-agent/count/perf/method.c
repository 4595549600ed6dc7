#include "count/perf/method.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "count/budget/own_cost.h"
#include "count/budget/windows.h"
#include "count/perf/counted_threads.h"
#include "count/perf/schedstat.h"
#include "count/perf/target_events.h"
#include "count/perf/window_sample.h"
#include "count/target/counter_turns.h"
#include "system/pmu_counters.h"

enum {
    OPENING_SLICE_MS = 4,
    SHORTEST_WINDOW_MS = 5,
    REVIEW_MS = 50,
};

/* See struct budget. */
#define PLANNED_PART 0.8

struct perf_watch {
    VEC(struct perf_target *) targets;
    struct counting_context *counting;
    struct switch_cost cost;
    bool is_opening;
    struct windows *windows; /* NULL if all events are always open */
    struct window_state state;
};

struct perf_target {
    struct counted_target *target;
    struct perf_watch *watch;
    struct target_events parts[PART_COUNT];
    struct counted_threads threads;

    /* What goes wrong in a window only makes the sample smaller, so that part counts into these first. */
    struct event_counts windowed;
    struct window_sample *sample;
    struct spending spending;
    uint64_t unsampled_ns;

    struct schedstat_meter schedstat;
    uint64_t first_steal_ns;
    long last_pid; /* The machine's newest pid at the last reading. Only used without task events. */
};

static const struct selection_target *info_of(const struct perf_target *perf)
{
    return counted_target_info(perf->target);
}

/* Whether new processes may match, and are found only by scanning /proc. */
static bool depends_on_scans(const struct perf_target *perf)
{
    return perf->parts[PART_ALWAYS].by_task && !target_kind_has_ids(info_of(perf)->kind) &&
           !selection_has_task_events(perf->target->counting->selection);
}

/* The events of the whole machine cost nothing at a switch, and so are never closed. */
static struct window_state state_of(const struct perf_target *perf)
{
    return info_of(perf)->kind == TARGET_ALL ? (struct window_state){.is_open = true} : perf->watch->state;
}

static void open_windowed_part(struct perf_target *perf)
{
    target_events_open(&perf->parts[PART_WINDOWED], perf->target, PART_WINDOWED, &perf->windowed);
    counted_threads_set_windowed(&perf->threads, true);
}

static void release_row(void *context, struct process_row *row)
{
    (void)context;
    free(row->method_state);
}

static void *create(struct counted_target *target)
{
    const struct counting_context *counting = target->counting;
    struct perf_target *perf = NEW(struct perf_target);
    perf->target = target;
    perf->watch = counting->method_state;
    perf->first_steal_ns = counting->times.steal_ns;
    perf->sample = window_sample_create(&counting->plan);
    target->rows.release = target->thread_rows.release = release_row;
    VEC_PUSH(&perf->watch->targets, perf);
    event_counts_init(&perf->windowed, &counting->plan);
    counted_threads_init(&perf->threads, target);
    target_events_open(&perf->parts[PART_ALWAYS], target, PART_ALWAYS, &target->total);
    if (counting->plan.has_windows && state_of(perf).is_open)
        open_windowed_part(perf);
    if (!counting->plan.can_exclude_children && (counting->per_process || info_of(perf)->kind == TARGET_TOP))
        TEXT_FORMAT(target->total.note, "before Linux 5.13, a process's children are counted with it%s",
                    counting->per_process ? ", so no process has a row of its own" : "");
    else if (depends_on_scans(perf))
        TEXT_COPY(target->total.note, "without root, new processes are found by scanning /proc four times a "
                                      "second, so short-lived ones are missed");
    return perf;
}

static void destroy(void *state)
{
    struct perf_target *perf = state;
    for (size_t i = perf->watch->targets.count; i > 0; i--)
        if (perf->watch->targets.items[i - 1] == perf)
            VEC_REMOVE(&perf->watch->targets, i - 1);
    counted_threads_deinit(&perf->threads);
    target_events_close(&perf->parts[PART_WINDOWED]);
    target_events_close(&perf->parts[PART_ALWAYS]);
    event_counts_deinit(&perf->windowed);
    schedstat_meter_deinit(&perf->schedstat);
    free(perf->sample);
    free(perf);
}

static void change(void *state, const struct target_change *change)
{
    struct perf_target *perf = state;
    counted_threads_change(&perf->threads, change);
    target_events_change(&perf->parts[PART_ALWAYS], change);
    target_events_change(&perf->parts[PART_WINDOWED], change);
}

static uint64_t work(void *state, uint64_t deadline_ns)
{
    struct perf_target *perf = state;
    uint64_t due_ns = target_events_work(&perf->parts[PART_ALWAYS], deadline_ns);
    uint64_t windowed_due_ns = target_events_work(&perf->parts[PART_WINDOWED], deadline_ns);
    return MIN(due_ns, windowed_due_ns);
}

static uint64_t copies_of_events(const struct perf_target *perf)
{
    return 1U + (perf->parts[PART_ALWAYS].for_rows != NULL) + perf->target->counting->per_thread;
}

/* Returns the time. */
static uint64_t add_hardware_cost(const struct perf_target *perf, uint64_t switches)
{
    const struct switch_cost *cost = &perf->watch->cost;
    uint64_t turns = switches * copies_of_events(perf), ns = turns * cost->hardware_ns;
    own_cost_add((struct own_cost){ns, ns, turns * cost->pmu_accesses});
    return ns;
}

static void collect_counts(struct perf_target *perf)
{
    struct event_counts *total = &perf->target->total;
    counted_threads_collect(&perf->threads);
    target_events_collect(&perf->parts[PART_ALWAYS]);
    target_events_collect(&perf->parts[PART_WINDOWED]);
    event_counts_add(total, &perf->windowed);
    if (state_of(perf).is_open && !(state_of(perf).weight > 0)) {
        total->cause = total->cause ? total->cause : perf->windowed.cause;
        total->missed_ns += perf->windowed.missed_ns;
        if (!total->note[0])
            TEXT_COPY(total->note, perf->windowed.note);
    }
    event_counts_clear(&perf->windowed);
}

static void end_span_of_rows(const struct perf_target *perf, struct process_rows *rows, bool for_reading)
{
    const struct event_plan *plan = &perf->target->counting->plan;
    VEC_EACH(each, &rows->list) {
        struct process_row *row = *each;
        row->method_state = row->method_state ? row->method_state : window_sample_create(plan);
        window_sample_end_span(row->method_state, &row->counts, plan, &perf->watch->cost, state_of(perf));
        if (for_reading)
            window_sample_fill_gaps(row->method_state, &row->counts);
        if (for_reading && !perf->target->is_started)
            window_sample_clear(row->method_state, plan);
    }
}

/* Collects what was counted while the hardware events were in their present state. */
static void end_span(struct perf_target *perf, bool for_reading)
{
    struct counted_target *target = perf->target;
    const struct event_plan *plan = &target->counting->plan;
    const struct switch_cost *cost = &perf->watch->cost;
    collect_counts(perf);
    if (!plan->has_windows || info_of(perf)->kind == TARGET_ALL)
        return;
    end_span_of_rows(perf, &target->rows, for_reading);
    end_span_of_rows(perf, &target->thread_rows, for_reading);
    uint64_t cpu_ns = quantity_rise(perf->sample->cpu_ns, target->total.cpu_ns);
    uint64_t switches = window_sample_end_span(perf->sample, &target->total, plan, cost, state_of(perf));
    if (state_of(perf).is_open || perf->watch->is_opening) {
        uint64_t cost_ns = add_hardware_cost(perf, switches);
        perf->spending.cost_ns += cost_ns;
        perf->spending.busy_ns += quantity_rise(switches * cost->clocked_ns, cpu_ns) + cost_ns;
    }
    uint64_t gap_ns = for_reading ? window_sample_fill_gaps(perf->sample, &target->total) : 0;
    perf->unsampled_ns += target->is_started ? gap_ns : 0;
    if (for_reading && !target->is_started)
        window_sample_clear(perf->sample, plan);
}

/* Whether any task was created since the last call, in which case a scan may have missed a matching one. */
static bool may_have_missed_a_start(struct perf_target *perf)
{
    char load[128];
    if (!depends_on_scans(perf) || !file_read_line(load, sizeof load, "/proc/loadavg"))
        return false;
    const char *space = strrchr(load, ' ');
    long before = perf->last_pid;
    perf->last_pid = space ? strtol(space, NULL, 10) : 0;
    return before && perf->last_pid != before;
}

static void collect_times(struct perf_target *perf, struct target_usage *usage)
{
    const struct counted_target *target = perf->target;
    const struct counting_context *counting = target->counting;
    uint64_t switches = perf->schedstat.switches;
    usage->times.cpu_ns = target->is_started ? target->total.cpu_ns : 0;
    schedstat_meter_read(&perf->schedstat, counting->selection, target->index,
                         counting->times.steal_ns - perf->first_steal_ns, &usage->times);
    switches = perf->schedstat.switches - switches;
    own_cost_add((struct own_cost){.ns = switches * copies_of_events(perf) * perf->watch->cost.software_ns});
    if (!counting->plan.has_windows)
        add_hardware_cost(perf, switches);
}

static void collect(void *state, struct target_usage *usage)
{
    struct perf_target *perf = state;
    const struct target_events *always = &perf->parts[PART_ALWAYS];
    if (!selection_has_task_events(perf->target->counting->selection))
        counted_threads_refresh(&perf->threads);
    end_span(perf, true);
    perf->target->total.missed_ns += may_have_missed_a_start(perf);
    usage->method = always->by_task ? COUNTING_PER_TASK : COUNTING_PER_CPU;
    usage->status = perf->threads.status ? perf->threads.status : target_events_status(always);
    usage->unsampled_ns = perf->unsampled_ns;
    usage->threads = counted_threads_in_target(&perf->threads);
    if (!info_of(perf)->everything)
        collect_times(perf, usage);
}

static bool open_window(void *context, double weight)
{
    struct perf_watch *watch = context;
    uint64_t deadline_ns = clock_monotonic_ns() + OPENING_SLICE_MS * NS_PER_MS;
    bool is_open = true;
    if (!watch->is_opening) {
        selection_sync(watch->counting->selection);
        VEC_EACH(perf, &watch->targets)
            end_span(*perf, false);
    }
    watch->is_opening = true;
    VEC_EACH(each, &watch->targets) {
        struct target_events *part = &(*each)->parts[PART_WINDOWED];
        if (!part->target) {
            open_windowed_part(*each);
            target_events_catch_up(part);
        }
        is_open &= target_events_work(part, deadline_ns) != 0;
    }
    if (!is_open)
        return false;
    VEC_EACH(perf, &watch->targets)
        end_span(*perf, false);
    watch->is_opening = false;
    watch->state.is_open = true;
    watch->state.weight = weight;
    return true;
}

static void close_window(void *context)
{
    struct perf_watch *watch = context;
    VEC_EACH(perf, &watch->targets) {
        if (info_of(*perf)->kind == TARGET_ALL)
            continue;
        end_span(*perf, false);
        target_events_close(&(*perf)->parts[PART_WINDOWED]);
        counted_threads_set_windowed(&(*perf)->threads, false);
    }
    watch->state.is_open = false;
}

/* Each target stands for a CPU. */
static void measure_window(void *context, spending_vec *cpus)
{
    struct perf_watch *watch = context;
    for (size_t i = 0; i < watch->targets.count; i++) {
        struct perf_target *perf = watch->targets.items[i];
        struct spending *sum = i < cpus->count ? &cpus->items[i] : VEC_ADD(cpus);
        if (watch->state.is_open && info_of(perf)->kind != TARGET_ALL)
            end_span(perf, false);
        sum->busy_ns += perf->spending.busy_ns;
        sum->cost_ns += perf->spending.cost_ns;
        perf->spending = (struct spending){0};
    }
}

static void close_watch(void *state)
{
    struct perf_watch *watch = state;
    windows_destroy(watch->windows);
    VEC_FREE(&watch->targets);
    free(watch);
}

/* Each target and each row has events of its own, and one thread can be in several of them. */
static void take_counters(struct event_plan *plan, const struct watch *watch)
{
    size_t overlap = 0;
    VEC_EACH(selector, &watch->selectors)
        overlap += MIN(selector_target_count(selector), 2) * (1U + watch->per_process + watch->per_thread);
    plan->counters_taken = counter_turns_arrange(plan, (int)(overlap * plan->hardware_count), false);
    pmu_counters_take(plan->counters_taken);
}

int perf_method_open(struct counting_context *counting, uv_loop_t *loop, const struct watch *watch,
                     struct error *error)
{
    static const struct counting_method_calls calls = {.close = close_watch,
                                                       .create = create,
                                                       .destroy = destroy,
                                                       .change = change,
                                                       .work = work,
                                                       .collect = collect};
    static const struct window_calls window_calls = {open_window, close_window, measure_window};
    struct event_plan *plan = &counting->plan;
    if (watch->no_inherit && !plan->can_exclude_children)
        return error_set(error, "--no-inherit needs Linux 5.13 or later in the guest, or shared counting");
    take_counters(plan, watch);
    /* What the hardware events cost is known only from the number of switches. */
    plan->has_windows = watch->overhead_ppm && plan->hardware_count && event_plan_count_switches(plan);
    struct perf_watch *perf = NEW(struct perf_watch);
    *perf = (struct perf_watch){.counting = counting,
                                .state = {.is_open = true, .cpus = (size_t)sysconf(_SC_NPROCESSORS_ONLN)}};
    if (watch->selectors.count > 0)
        perf->cost = switch_cost_measure(plan);
    if (plan->has_windows) {
        perf->windows = windows_create(loop, &(struct windows_options){&window_calls, perf, PLANNED_PART,
                                                                       SHORTEST_WINDOW_MS, REVIEW_MS});
        windows_set_overhead(perf->windows, watch->overhead_ppm);
    }
    counting->method = &calls;
    counting->method_state = perf;
    return 0;
}
