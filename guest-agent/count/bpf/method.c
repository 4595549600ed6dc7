#include "count/bpf/method.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "count/bpf/watch.h"
#include "perf/namespace.h"
#include "tasks/cgroup.h"

/* /proc/stat moves in steps of 10 ms, so one step says little. */
#define STEAL_STEP_NS (10 * NS_PER_MS)

struct bpf_target {
    struct counted_target *target;
    struct bpf_watch *shared;
    struct threads *threads;
    struct tally *total;
    struct map rows_by_pid, rows_by_tid;
    pid_t before_exec;   /* a COMMAND's process, until it starts the program */
    bool counts_machine; /* its counters are those of the CPUs as a whole */
    reading_vec machine; /* for each counter, at the last reading */
    struct thread_times times;
    uint64_t unsampled_ns;
};

static const struct selection_target *info_of(const struct bpf_target *bpf)
{
    return counted_target_info(bpf->target);
}

static bool is_threaded(const struct bpf_target *bpf)
{
    return info_of(bpf)->cgroup && info_of(bpf)->cgroup->is_threaded;
}

static struct tally *tally_of(struct bpf_target *bpf, struct process_row *row)
{
    if (!row->method_state) {
        struct tally *tally = row->method_state = tally_create(&bpf->shared->origins);
        tally->takes_part = row->tid != 0;
    }
    return row->method_state;
}

static void release_row(void *context, struct process_row *row)
{
    struct bpf_target *bpf = context;
    struct map *rows = row->tid ? &bpf->rows_by_tid : &bpf->rows_by_pid;
    if (map_get(rows, row->tid ? row->tid : row->pid) == row)
        map_remove(rows, row->tid ? row->tid : row->pid);
    tally_close(row->method_state);
}

static struct tracked_process *find_process(const struct bpf_target *bpf, pid_t pid)
{
    return map_get(selection_all_processes(bpf->target->counting->selection), (uint64_t)pid);
}

/* A row without threads may be that of an earlier process with the same pid. */
static struct process_row *row_of_process(struct bpf_target *bpf, pid_t pid)
{
    struct process_row *row = map_get(&bpf->rows_by_pid, (uint64_t)pid);
    struct tracked_process *process = row && tally_of(bpf, row)->threads ? NULL : find_process(bpf, pid);
    if (process && (row = process_rows_add(&bpf->target->rows, &bpf->target->counting->plan, process)))
        map_put(&bpf->rows_by_pid, (uint64_t)pid, row);
    return row;
}

static struct process_row *row_of_thread(struct bpf_target *bpf, const struct thread *thread,
                                         const char *comm)
{
    struct process_row *row = map_get(&bpf->rows_by_tid, (uint64_t)thread->tid);
    if (!row || !tally_of(bpf, row)->threads)
        row = process_rows_add_thread(&bpf->target->thread_rows, &bpf->target->counting->plan, thread->pid,
                                      thread->tid);
    if (row) {
        map_put(&bpf->rows_by_tid, (uint64_t)thread->tid, row);
        TEXT_COPY(row->name, comm);
    }
    return row;
}

static enum interest classify(void *context, const struct thread *thread, const char *comm,
                              tally_vec *tallies)
{
    struct bpf_target *bpf = context;
    struct counted_target *target = bpf->target;
    const struct counting_context *counting = target->counting;
    if (!is_threaded(bpf) && !selection_contains(counting->selection, target->index, thread->pid))
        return INTEREST_IN_NO_SLICES;
    bool is_whole =
        !is_threaded(bpf) && !selection_takes_part(counting->selection, target->index, thread->pid);
    bool belongs = is_threaded(bpf)
                       ? cgroup_has_id(info_of(bpf)->cgroup, thread->cgroup_id)
                       : selection_takes_thread(counting->selection, target->index, thread->pid, thread->tid);
    if (!belongs || thread->pid == bpf->before_exec)
        return INTEREST_IN_THREADS;
    bpf->total->takes_part |= !is_whole;
    if (!is_whole)
        counted_target_note_thread(target, thread->pid, thread->tid);
    VEC_PUSH(tallies, bpf->total);
    struct process_row *rows[] = {counting->per_process && is_whole ? row_of_process(bpf, thread->pid) : NULL,
                                  counting->per_thread ? row_of_thread(bpf, thread, comm) : NULL};
    for (size_t i = 0; i < ARRAY_COUNT(rows); i++)
        if (rows[i])
            VEC_PUSH(tallies, tally_of(bpf, rows[i]));
    if (!is_whole || counting->per_thread)
        return INTEREST_IN_THREADS;
    return bpf->total->takes_slices || counting->per_process ? INTEREST_IN_PROCESS : INTEREST_IN_NO_SLICES;
}

static void add_machine_users(const struct bpf_target *bpf, int users)
{
    const struct event_origins *origins = &bpf->shared->origins;
    for (size_t i = 0; i < origins->counter_count; i++)
        counters_add_machine_users(accounting_counters(bpf->shared->accounting), origins->counters[i].slot,
                                   users);
}

static void count_machine_if_due(struct bpf_target *bpf)
{
    if (!info_of(bpf)->everything || bpf->counts_machine)
        return;
    bpf->counts_machine = true;
    bpf->total->takes_slices = bpf->total->takes_holders = false;
    add_machine_users(bpf, 1);
    for (size_t i = 0; i < bpf->shared->origins.counter_count; i++)
        VEC_PUSH(&bpf->machine, counters_read_machine(accounting_counters(bpf->shared->accounting),
                                                      bpf->shared->origins.counters[i].slot));
}

static void *create(struct counted_target *target)
{
    struct bpf_target *bpf = NEW(struct bpf_target);
    bpf->target = target;
    bpf->shared = target->counting->method_state;
    bpf->threads = accounting_threads(bpf->shared->accounting);
    bpf->total = tally_create(&bpf->shared->origins);
    bpf->total->takes_holders = true;
    target->rows.release = target->thread_rows.release = release_row;
    target->rows.context = target->thread_rows.context = bpf;
    threads_add_classifier(bpf->threads, (struct thread_classifier){classify, bpf});
    count_machine_if_due(bpf);
    return bpf;
}

static void destroy(void *state)
{
    struct bpf_target *bpf = state;
    process_rows_deinit(&bpf->target->rows);
    process_rows_deinit(&bpf->target->thread_rows);
    if (bpf->counts_machine)
        add_machine_users(bpf, -1);
    threads_remove_classifier(bpf->threads, bpf);
    tally_close(bpf->total);
    map_deinit(&bpf->rows_by_pid);
    map_deinit(&bpf->rows_by_tid);
    VEC_FREE(&bpf->machine);
    free(bpf);
}

static void classify_all(const struct bpf_target *bpf)
{
    threads_invalidate(bpf->threads);
    if (bpf->target->is_started)
        accounting_collect_soon(bpf->shared->accounting);
}

/* The thread of a record is classified again anyway. */
static void note_membership(const struct bpf_target *bpf, const struct tracked_process *process)
{
    threads_untag(bpf->threads, process->pid);
    if (!process->gone && (!process->event || process->threads > 1))
        classify_all(bpf);
    /* Its other threads may have run since their last snapshots, and there is no telling on which side. */
    if (process->event && process->threads > 1)
        bpf->target->total.cause = INCOMPLETE_MISSED;
}

static void change(void *state, const struct target_change *change)
{
    struct bpf_target *bpf = state;
    struct counted_target *target = bpf->target;
    struct process_row *row;
    switch (change->kind) {
    case TARGET_JOINED:
        if (target->starting && info_of(bpf)->kind == TARGET_COMMAND && !change->parent)
            bpf->before_exec = change->process->pid;
        note_membership(bpf, change->process);
        break;
    case TARGET_LEFT:
        note_membership(bpf, change->process);
        /* A process that leaves alive has a new name that does not match this target: keep the old one. */
        if (change->process->gone && (row = map_get(&bpf->rows_by_pid, (uint64_t)change->process->pid)))
            process_row_update_name(row, change->process);
        break;
    case TARGET_THREAD_EVENT:
        if (change->process->pid == bpf->before_exec)
            bpf->before_exec = 0;
        break;
    case TARGET_CGROUPS_REPLACED:
        count_machine_if_due(bpf);
        if (is_threaded(bpf) || bpf->total->takes_part || bpf->counts_machine)
            classify_all(bpf);
        break;
    case TARGET_CPU_ONLINE:
        if (bpf->counts_machine || bpf->shared->origins.counter_count)
            target->total.cause = INCOMPLETE_CPU_HOTPLUG;
        break;
    case TARGET_EVENTS_LOST:
        target->total.cause = INCOMPLETE_MISSED;
        if (bpf->before_exec)
            classify_all(bpf);
        bpf->before_exec = 0;
        break;
    case TARGET_DETACHED:
        break;
    }
}

/*
 * The slices that were not traced get the guest's share of steal. Windows are no fair sample of that, since
 * they open when the vCPU runs. Counts start from the steal that is certain.
 */
static struct tally_clock clock_of(const struct bpf_target *bpf, const struct tally *tally)
{
    const struct machine_span *machine = &bpf->target->counting->times.span;
    uint64_t run_ns = tally->usage.run_ns, untraced_ns = run_ns - tally->traced_ns;
    struct running_steal steal =
        bpf->threads->control->has_steal ? machine->running_steal : (struct running_steal){0};
    if (bpf->threads->control->excludes_steal) {
        uint64_t steal_ns = steal.likely_ns > STEAL_STEP_NS ? steal.likely_ns : 0;
        uint64_t running_ns = MAX(quantity_rise(steal_ns, machine->busy_ns), MAX(run_ns, 1));
        uint64_t estimate_ns = (uint64_t)((double)steal_ns * (double)untraced_ns / (double)running_ns);
        uint64_t stolen_ns = tally->stolen_ns + estimate_ns;
        return (struct tally_clock){run_ns + stolen_ns, estimate_ns, stolen_ns, estimate_ns, 0, 0};
    }
    double busy_ns = (double)MAX(machine->busy_ns, steal.likely_ns + 1);
    uint64_t estimate_ns = (uint64_t)((double)steal.likely_ns / busy_ns * (double)untraced_ns);
    return (struct tally_clock){.cpu_ns = run_ns,
                                .stolen_ns = MIN(tally->stolen_ns + estimate_ns, run_ns),
                                .stolen_estimate_ns = estimate_ns,
                                .least_steal =
                                    steal.least_ns > STEAL_STEP_NS ? (double)steal.least_ns / busy_ns : 0,
                                .most_steal = (double)steal.most_ns / busy_ns};
}

static void collect_rows(struct bpf_target *bpf, struct process_rows *rows)
{
    VEC_EACH(each, &rows->list) {
        struct process_row *row = *each;
        struct tally *tally = tally_of(bpf, row);
        rows->late |= tally->is_late && bpf->target->is_started;
        tally_fold(tally, clock_of(bpf, tally), &row->counts);
        row->exited = tally->threads == 0;
        struct tracked_process *process = row->tid || row->exited ? NULL : find_process(bpf, (pid_t)row->pid);
        if (process)
            process_row_update_name(row, process);
    }
}

static void collect_machine(struct bpf_target *bpf)
{
    const struct machine_span *span = &bpf->target->counting->times.span;
    const struct event_origins *origins = &bpf->shared->origins;
    struct event_counts *total = &bpf->target->total;
    /* The idle tasks switch too. */
    bpf->total->usage.sleeps = 0;
    bpf->total->usage.preemptions = span->switches;
    tally_fold(bpf->total, (struct tally_clock){.cpu_ns = span->busy_ns}, total);
    for (size_t event = 0, counter = 0; event < total->events.count; event++) {
        if (origins->of_event[event] != FROM_COUNTER)
            continue;
        struct reading now = counters_read_machine(accounting_counters(bpf->shared->accounting),
                                                   origins->counters[counter].slot);
        event_counts_add_rise(&total->events.items[event], &bpf->machine.items[counter], &now);
        bpf->machine.items[counter++] = now;
    }
    if (!perf_is_in_first_pid_namespace())
        total->cause = INCOMPLETE_OTHER;
}

static void add_times(struct bpf_target *bpf, struct tally_clock clock)
{
    const struct tally *total = bpf->total;
    struct thread_times *times = &bpf->times;
    times->cpu_ns += clock.cpu_ns;
    times->ran_ns += clock.cpu_ns - clock.stolen_ns;
    times->wait_ns += total->usage.wait_ns;
    times->io_ns += total->io_ns;
    times->has_details = true;
    times->stopped_ns += total->stopped_ns;
    times->blocked_ns += total->blocked_ns;
    times->read_bytes += total->usage.read_bytes;
    times->write_bytes += total->usage.write_bytes;
    times->confined_ns += total->confined_ns;
    times->kernel_ns += total->usage.kernel_ns;
    times->stolen_estimate_ns += clock.stolen_estimate_ns;
    times->wait_estimate_ns += total->queued_estimate_ns;
    times->sleep_estimate_ns += total->sleep_estimate_ns;
    times->knows_steal = bpf->threads->control->has_steal;
    if (bpf->target->counting->plan.hardware_count)
        bpf->unsampled_ns += total->usage.run_ns - total->traced_ns;
}

static uint64_t count_processes(const struct bpf_target *bpf)
{
    struct map pids = {0};
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&bpf->threads->by_task, &cursor));) {
        struct thread *thread = entry->value;
        VEC_EACH(tally, &thread->tallies)
            if (*tally == bpf->total && !thread->has_exited)
                map_put(&pids, (uint64_t)thread->pid, thread);
    }
    uint64_t count = pids.count;
    map_deinit(&pids);
    return count;
}

static void calibrate_clocks(const struct bpf_target *bpf)
{
    struct event_origins *origins = &bpf->shared->origins;
    for (size_t i = 0; i < origins->counter_count; i++)
        if (bpf->total->counters[i].lost_ns > 0 && origins->counters[i].clock >= 0)
            origins->counters[i].clock_factor = counters_clock_factor(
                accounting_counters(bpf->shared->accounting), origins->counters[i].clock);
}

static void collect(void *state, struct target_usage *usage)
{
    struct bpf_target *bpf = state;
    struct counted_target *target = bpf->target;
    bpf->threads->online_cpus = target->counting->times.busy.last.cpus;
    calibrate_clocks(bpf);
    collect_rows(bpf, &target->rows);
    collect_rows(bpf, &target->thread_rows);
    if (bpf->counts_machine) {
        collect_machine(bpf);
        usage->method = COUNTING_PER_CPU;
        return;
    }
    struct tally_clock clock = clock_of(bpf, bpf->total);
    if (target->is_started)
        add_times(bpf, clock);
    if (bpf->total->is_late)
        target->total.cause = INCOMPLETE_MISSED;
    tally_fold(bpf->total, clock, &target->total);
    usage->method = COUNTING_SHARED;
    usage->times = bpf->times;
    usage->unsampled_ns = bpf->unsampled_ns;
    usage->holders = bpf->total->holders;
    bpf->total->holders = (struct list){0};
    usage->threads = bpf->total->takes_part ? bpf->total->threads : UNMEASURED;
    usage->processes = is_threaded(bpf) ? count_processes(bpf) : UNMEASURED;
}

static void prepare_reading(void *state)
{
    accounting_collect(((struct bpf_watch *)state)->accounting);
}

static const struct list *disk_users(void *state)
{
    return accounting_disk_users(((struct bpf_watch *)state)->accounting);
}

static void close_watch(void *state)
{
    bpf_watch_destroy(state);
}

int bpf_method_check(const struct counting_context *counting, const struct watch *watch, struct error *error)
{
    return bpf_watch_check(&counting->plan, watch, error);
}

struct loader *bpf_method_prepare(uv_loop_t *loop, void (*done)(void *context), void *context)
{
    return accounting_exists() ? NULL : loader_start(loop, done, context);
}

int bpf_method_open(struct counting_context *counting, uv_loop_t *loop, const struct watch *watch,
                    struct loader *loader, struct error *error)
{
    static const struct counting_method_calls calls = {.prepare_reading = prepare_reading,
                                                       .disk_users = disk_users,
                                                       .close = close_watch,
                                                       .create = create,
                                                       .destroy = destroy,
                                                       .change = change,
                                                       .collect = collect};
    if (!(counting->method_state = bpf_watch_create(loop, &counting->plan, watch, loader, error)))
        return -1;
    counting->method = &calls;
    counting->shares_counters = true;
    return 0;
}
