#include "count/bpf/accounting.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/proc.h"
#include "base/scope.h"
#include "count/bpf/dispatch.h"
#include "count/bpf/record_queue.h"
#include "count/budget/own_cost.h"
#include "count/budget/windows.h"
#include "io/loop.h"

enum {
    /* While processes keep starting, their records are read in batches. */
    BATCH_MS = 20,
    CALIBRATION_MS = 100,
    /* Listings that no reading asked for take at most this part of a CPU. */
    LISTING_DIVISOR = 100,
    LISTED_AT_ONCE = 128,
    /* What it takes to handle a slice is measured when there are this many. */
    SLICES_TIMED = 32,
};

/* See struct budget. The rest also pays for the readings, so that the whole cost stays within the budget. */
#define PLANNED_PART 0.3

struct accounting {
    VEC(const struct accounting_needs *) users;
    struct programs *programs;
    struct record_queue queue;
    struct counters counters;
    struct dispatch dispatch;
    struct windows *windows;
    int_vec online;
    uv_poll_t *poll;
    uv_timer_t *batch_timer, *listing_timer;
    struct program_totals totals;
    struct list listed_disk_users; /* at the last collection */
    bool has_lost_events;          /* since the last listing */
    uint64_t skipped_events, calibrated_ns, next_listing_ns;
};

static struct accounting *instance;

static void on_batch(uv_timer_t *timer);

static void note_lost_events(struct accounting *accounting, uint64_t now_ns)
{
    accounting->has_lost_events = true;
    tracker_handle(accounting->dispatch.tracker,
                   &(struct task_event){.kind = TASK_EVENT_LOST, .time_ns = now_ns});
}

static void take_totals(struct accounting *accounting, uint64_t now_ns)
{
    struct dispatch *dispatch = &accounting->dispatch;
    struct program_totals before = accounting->totals, now = programs_totals(accounting->programs);
    accounting->totals = now;
    if (now.lost_slices != before.lost_slices)
        dispatch->threads.traced_since_ns = MAX(dispatch->threads.traced_since_ns, now_ns);
    if (now.lost_events != before.lost_events)
        note_lost_events(accounting, now_ns);
    own_cost_add((struct own_cost){dispatch->probe_ns + now.hook_ns - before.hook_ns,
                                   dispatch->probe_ns + dispatch->slices * dispatch->rules.handling_ns,
                                   dispatch->probes_with_counters * accounting->counters.hardware_count});
    dispatch->probe_ns = dispatch->slices = dispatch->probes_with_counters = 0;
    /* Calling a program takes the kernel about as long as the shortest run of this one takes. */
    if (dispatch->cheapest_probe_ns != UINT64_MAX)
        dispatch->rules.dispatch_ns = dispatch->cheapest_probe_ns * accounting->programs->scheduler_hooks;
    if (dispatch->events)
        loop_timer_start_within(accounting->batch_timer, on_batch, BATCH_MS);
}

static void dispatch_until(struct accounting *accounting, uint64_t until_ns)
{
    for (const struct record *record; (record = record_queue_next(&accounting->queue, until_ns));)
        dispatch_record(&accounting->dispatch, record);
}

static void calibrate(struct accounting *accounting, uint64_t now_ns)
{
    if (now_ns < accounting->calibrated_ns + CALIBRATION_MS * NS_PER_MS)
        return;
    accounting->calibrated_ns = now_ns;
    accounting->dispatch.threads.clock_offset_ns = programs_clock_offset(accounting->programs);
    accounting->dispatch.rules.excludes_steal = accounting->programs->control->excludes_steal;
}

static void read_records(void *context)
{
    struct accounting *accounting = context;
    uint64_t now_ns = clock_monotonic_ns();
    calibrate(accounting, now_ns);
    record_queue_fetch(&accounting->queue);
    dispatch_until(accounting, now_ns);
    take_totals(accounting, now_ns);
}

/* Follows the low end of what a slice takes, since other records and the host add to it. */
static void read_and_review(struct accounting *accounting)
{
    struct dispatch *dispatch = &accounting->dispatch;
    uint64_t start_ns = clock_monotonic_ns();
    calibrate(accounting, start_ns);
    record_queue_fetch(&accounting->queue);
    dispatch_until(accounting, start_ns);
    if (dispatch->slices >= SLICES_TIMED) {
        uint64_t each_ns = (clock_monotonic_ns() - start_ns) / dispatch->slices,
                 known_ns = dispatch->rules.handling_ns;
        dispatch->rules.handling_ns = known_ns ? MIN(each_ns, known_ns + known_ns / 8 + 1) : each_ns;
    }
    take_totals(accounting, start_ns);
    windows_review(accounting->windows);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct accounting *accounting = poll->data;
    read_and_review(accounting);
    if (!accounting->programs->control->wants_wakeup)
        loop_timer_start_within(accounting->batch_timer, on_batch, BATCH_MS);
}

static void on_batch(uv_timer_t *timer)
{
    struct accounting *accounting = timer->data;
    /* After a quiet batch, go back to being woken. That is asked for first, so that no record slips between.
     */
    if (!accounting->dispatch.events)
        accounting->programs->control->wants_wakeup = true;
    accounting->dispatch.events = 0;
    read_and_review(accounting);
}

/* Each snapshot comes after the records that are older than it, which may have changed its thread's targets.
 */
static void list_threads(struct accounting *accounting)
{
    struct threads *threads = &accounting->dispatch.threads;
    uint64_t start_ns = clock_monotonic_ns();
    AUTO_CLOSE int fd = programs_list_threads(accounting->programs);
    struct record *records = memory_allocate(LISTED_AT_ONCE, sizeof *records);
    ssize_t size;
    threads->listing++;
    /* The kernel returns whole records, since the buffer holds a whole number of them. */
    while ((size = read(fd, records, LISTED_AT_ONCE * sizeof *records)) > 0 ||
           (size < 0 && errno == EAGAIN)) {
        record_queue_fetch(&accounting->queue);
        for (ssize_t i = 0; i < size / (ssize_t)sizeof *records; i++) {
            const struct record *record =
                (const void *)((const char *)records + i * (ssize_t)sizeof *records);
            dispatch_until(accounting, record->time_ns);
            dispatch_listed(&accounting->dispatch, record);
        }
    }
    free(records);
    read_records(accounting);
    uint64_t end_ns = clock_monotonic_ns();
    if (size == 0)
        threads_end_listing(threads, start_ns, accounting->has_lost_events);
    accounting->has_lost_events = false;
    if (size < 0)
        note_lost_events(accounting, end_ns);
    accounting->next_listing_ns = end_ns + MIN((end_ns - start_ns) * LISTING_DIVISOR, NS_PER_SECOND);
    uv_timer_stop(accounting->listing_timer);
}

/* A CPU that is idle, or that works for no target, is left alone. */
static void cut_slices(struct accounting *accounting, bool of_all_tasks)
{
    const struct threads *threads = &accounting->dispatch.threads;
    read_records(accounting);
    VEC_EACH(number, &accounting->online) {
        const struct cpu_slices *cpu = &accounting->dispatch.cpus[*number];
        const struct thread *thread = threads_find(threads, cpu->task);
        bool is_wanted = !thread || thread->takes_slices || thread->generation != threads->generation;
        if (!cpu->is_known || (cpu->pid && (of_all_tasks || is_wanted)))
            programs_cut_slice(accounting->programs, *number);
    }
}

void accounting_collect(struct accounting *accounting)
{
    list_drop_idle(&accounting->dispatch.disk_users, &accounting->listed_disk_users);
    uint64_t skipped = programs_skipped_events(accounting->programs);
    if (skipped != accounting->skipped_events)
        note_lost_events(accounting, clock_monotonic_ns());
    accounting->skipped_events = skipped;
    if (accounting->programs->control->is_tracing)
        cut_slices(accounting, false);
    else
        calibrate(accounting, clock_monotonic_ns());
    list_threads(accounting);
    if (accounting->dispatch.has_undone_cut && accounting->programs->control->is_tracing) {
        cut_slices(accounting, false);
        read_records(accounting);
    }
    accounting->dispatch.has_undone_cut = false;
    windows_review(accounting->windows);
}

static void on_listing(uv_timer_t *timer)
{
    accounting_collect(timer->data);
}

void accounting_collect_soon(struct accounting *accounting)
{
    loop_timer_start_within(accounting->listing_timer, on_listing,
                            quantity_rise(clock_monotonic_ns(), accounting->next_listing_ns) / NS_PER_MS);
}

static void set_counters_running(struct accounting *accounting, bool running)
{
    counters_set_running(&accounting->counters, running);
    own_cost_add(
        (struct own_cost){.pmu_accesses = accounting->online.count * accounting->counters.hardware_count *
                                          PMU_ACCESSES_PER_COUNTER_SWITCH / 2});
}

static int start_tracing(struct accounting *accounting, double weight, struct error *error)
{
    struct dispatch *dispatch = &accounting->dispatch;
    read_records(accounting);
    dispatch->threads.weight = weight;
    dispatch->rules.ignored_pid = weight > 0 ? (uint32_t)getpid() : 0;
    set_counters_running(accounting, true);
    if (programs_attach_scheduler(accounting->programs, error) < 0) {
        set_counters_running(accounting, false);
        return -1;
    }
    VEC_EACH(cpu, &accounting->online)
        programs_cut_slice(accounting->programs, *cpu);
    if (weight > 0)
        return 0;
    dispatch->threads.traced_since_ns = clock_monotonic_ns();
    list_threads(accounting);
    return 0;
}

/* Until the program can be attached, what needs its slices is not counted. */
static bool open_window(void *context, double weight)
{
    return start_tracing(context, weight, NULL) == 0;
}

static void close_window(void *context)
{
    struct accounting *accounting = context;
    struct threads *threads = &accounting->dispatch.threads;
    cut_slices(accounting, true);
    programs_detach_scheduler(accounting->programs);
    set_counters_running(accounting, false);
    read_records(accounting);
    threads->traced_since_ns = UINT64_MAX;
    for (size_t cpu = 0; cpu < accounting->programs->cpu_count; cpu++)
        accounting->dispatch.cpus[cpu].is_known = false;
}

static void measure_window(void *context, spending_vec *cpus)
{
    struct accounting *accounting = context;
    uint64_t now_ns = clock_monotonic_ns();
    for (size_t i = 0; i < accounting->online.count; i++) {
        struct spending *sum = i < cpus->count ? &cpus->items[i] : VEC_ADD(cpus);
        struct spending more =
            slices_take_spending(&accounting->dispatch.cpus[accounting->online.items[i]], now_ns);
        sum->busy_ns += more.busy_ns;
        sum->cost_ns += more.cost_ns;
    }
}

static void list_online_cpus(struct accounting *accounting)
{
    accounting->online.count = 0;
    proc_online_cpus(&accounting->online);
    while (accounting->online.count > 0 &&
           (size_t)accounting->online.items[accounting->online.count - 1] >= accounting->programs->cpu_count)
        accounting->online.count--;
}

static void on_cpu_online(void *context, int cpu)
{
    struct accounting *accounting = context;
    list_online_cpus(accounting);
    counters_reopen_cpu(&accounting->counters, cpu);
    if (accounting->programs->control->is_tracing)
        programs_cut_slice(accounting->programs, cpu);
}

static void report_threads(void *context, bool wanted)
{
    ((struct accounting *)context)->programs->control->wants_threads = wanted;
}

static void destroy(struct accounting *accounting)
{
    if (accounting->dispatch.tracker)
        tracker_remove_source(accounting->dispatch.tracker);
    windows_destroy(accounting->windows);
    loop_handle_destroy(accounting->poll);
    loop_handle_destroy(accounting->batch_timer);
    loop_handle_destroy(accounting->listing_timer);
    record_queue_deinit(&accounting->queue);
    threads_deinit(&accounting->dispatch.threads);
    free(accounting->dispatch.cpus);
    programs_destroy(accounting->programs);
    VEC_FREE(&accounting->online);
    VEC_FREE(&accounting->users);
    VEC_FREE(&accounting->dispatch.disk_users);
    VEC_FREE(&accounting->listed_disk_users);
    free(accounting);
}

static int start(struct accounting *accounting, uv_loop_t *loop, struct error *error)
{
    static const struct window_calls calls = {open_window, close_window, measure_window};
    struct programs *programs = accounting->programs;
    accounting->counters.programs = programs;
    accounting->dispatch =
        (struct dispatch){.programs = programs,
                          .threads = {.control = programs->control,
                                      .known_since_ns = clock_monotonic_ns(),
                                      .traced_since_ns = UINT64_MAX},
                          .cpus = memory_allocate(programs->cpu_count, sizeof *accounting->dispatch.cpus),
                          .cheapest_probe_ns = UINT64_MAX};
    accounting->batch_timer = loop_timer_create(loop, accounting);
    accounting->listing_timer = loop_timer_create(loop, accounting);
    list_online_cpus(accounting);
    if (record_queue_init(&accounting->queue, programs, error) < 0)
        return -1;
    AUTO_CLOSE int listing = programs_list_threads(programs);
    if (listing < 0)
        return error_errno(error, errno, "cannot list the threads with BPF");
    if (!(accounting->poll = loop_poll_create(loop, record_queue_fd(&accounting->queue), UV_READABLE,
                                              on_readable, accounting)))
        return error_errno(error, errno, "cannot poll the BPF programs' records");
    accounting->dispatch.tracker = tracker_add_source(
        loop, &(struct task_source){read_records, on_cpu_online, report_threads, accounting});
    programs->control->wants_wakeup = true;
    if (start_tracing(accounting, 0, error) < 0)
        return -1;
    accounting->windows =
        windows_create(loop, &(struct windows_options){&calls, accounting, PLANNED_PART, 1, 0});
    return 0;
}

static void apply_needs(struct accounting *accounting)
{
    uint32_t overhead_ppm = 0;
    bool is_exact = false, command_lines = false;
    VEC_EACH(needs, &accounting->users) {
        overhead_ppm = MAX(overhead_ppm, (*needs)->overhead_ppm);
        is_exact |= (*needs)->overhead_ppm == 0;
        command_lines |= (*needs)->command_lines;
    }
    accounting->programs->control->wants_long_text = command_lines;
    windows_set_overhead(accounting->windows, is_exact ? 0 : overhead_ppm);
}

bool accounting_exists(void)
{
    return instance != NULL;
}

struct accounting *accounting_join(uv_loop_t *loop, const struct accounting_needs *needs,
                                   struct loader *loader, struct error *error)
{
    if (!instance) {
        struct programs *programs = loader_take(loader, error);
        if (!programs)
            return NULL;
        struct accounting *accounting = NEW(struct accounting);
        accounting->programs = programs;
        if (start(accounting, loop, error) < 0) {
            destroy(accounting);
            return NULL;
        }
        instance = accounting;
    }
    VEC_PUSH(&instance->users, needs);
    apply_needs(instance);
    return instance;
}

void accounting_leave(struct accounting *accounting, const struct accounting_needs *needs)
{
    for (size_t i = accounting->users.count; i > 0; i--)
        if (accounting->users.items[i - 1] == needs)
            VEC_REMOVE(&accounting->users, i - 1);
    if (accounting->users.count > 0) {
        apply_needs(accounting);
        return;
    }
    destroy(accounting);
    instance = NULL;
}

struct counters *accounting_counters(struct accounting *accounting)
{
    return &accounting->counters;
}

const struct list *accounting_disk_users(const struct accounting *accounting)
{
    return &accounting->dispatch.disk_users;
}

struct threads *accounting_threads(struct accounting *accounting)
{
    return &accounting->dispatch.threads;
}
