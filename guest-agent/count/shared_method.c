/* Counts a target with the shared counters. The caller has called sharing_collect before each `collect`. */
#include "base/memory.h"
#include "count/perf/task_counting.h"
#include "count/target/counted_target.h"

struct shared_target {
    struct counted_target *target;
    struct sharing *sharing;
    struct tally total;
    struct map rows_by_pid;
    bool counts_machine;
    struct thread_times ended;                     /* without the waits that are still going on */
    uint64_t first_open_wait_ns, first_open_io_ns; /* of the waits that were going on at the start */
    uint64_t unsampled_ns, untimed_threads;
};

static struct ledger *ledger_of(const struct shared_target *shared)
{
    return sharing_ledger(shared->sharing);
}

static struct tally *tally_of(struct shared_target *shared, struct process_row *row)
{
    if (!row->method_state) {
        row->method_state = NEW(struct tally);
        sharing_tally_init(shared->sharing, row->method_state, &shared->target->counting->shared.needs, true);
    }
    return row->method_state;
}

static void release_row(void *context, struct process_row *row)
{
    struct shared_target *shared = context;
    if (!row->tid && map_get(&shared->rows_by_pid, row->pid) == row) {
        ledger_remove(ledger_of(shared), (pid_t)row->pid, 0, row->method_state, false);
        map_remove(&shared->rows_by_pid, row->pid);
    }
    sharing_tally_deinit(shared->sharing, row->method_state);
    free(row->method_state);
}

static void replace_cgroups(void *state)
{
    struct shared_target *shared = state;
    if (!counted_target_info(shared->target)->everything || shared->counts_machine)
        return;
    shared->counts_machine = true;
    sharing_count_machine(shared->sharing, &shared->total);
}

static void *create(struct counted_target *target)
{
    struct shared_target *shared = NEW(struct shared_target);
    shared->target = target;
    shared->sharing = target->counting->shared.sharing;
    shared->untimed_threads = sharing_state(shared->sharing).untimed_threads;
    sharing_tally_init(shared->sharing, &shared->total, &target->counting->shared.needs, false);
    target->rows.release = target->thread_rows.release = release_row;
    target->rows.context = target->thread_rows.context = shared;
    replace_cgroups(shared);
    return shared;
}

/* Returns false if the process has already run for a while since it came to belong there. */
static bool charge(struct shared_target *shared, const struct tracked_process *process, struct tally *tally)
{
    const struct counted_target *target = shared->target;
    if (!target->starting || counted_target_info(target)->kind != TARGET_COMMAND)
        return ledger_add(ledger_of(shared), process->pid, 0, tally) || target->starting;
    ledger_add_at_exec(ledger_of(shared), process->pid, tally);
    return true;
}

static void join(void *state, struct tracked_process *process, const struct tracked_process *parent)
{
    (void)parent;
    struct shared_target *shared = state;
    struct counted_target *target = shared->target;
    if (!shared->counts_machine && !charge(shared, process, &shared->total))
        target->total.cause = INCOMPLETE_MISSED;
    if (target->counting->per_thread)
        ledger_follow_threads(ledger_of(shared), process->pid, true);
    struct process_row *row = target->counting->per_process
                                  ? process_rows_add(&target->rows, &target->counting->plan, process)
                                  : NULL;
    if (!row)
        return;
    map_put(&shared->rows_by_pid, (uint64_t)process->pid, row);
    target->rows.late |= !charge(shared, process, tally_of(shared, row));
}

static void leave(void *state, struct tracked_process *process)
{
    struct shared_target *shared = state;
    ledger_remove(ledger_of(shared), process->pid, 0, &shared->total, process->event != NULL);
    if (shared->target->counting->per_thread)
        ledger_follow_threads(ledger_of(shared), process->pid, false);
    struct process_row *row = map_remove(&shared->rows_by_pid, (uint64_t)process->pid);
    if (!row)
        return;
    ledger_remove(ledger_of(shared), process->pid, 0, row->method_state, process->event != NULL);
    row->exited = true;
    /* A process that leaves alive has a new name that does not match this target: keep the old one. */
    if (process->gone)
        process_row_update_name(row, process);
}

static void destroy(void *state)
{
    struct shared_target *shared = state;
    const struct counted_target *target = shared->target;
    size_t cursor = 0;
    for (struct tracked_process *process;
         (process = selection_next_process(target->counting->selection, target->index, &cursor));)
        if (!selection_takes_part(target->counting->selection, target->index, process->pid))
            leave(shared, process);
    sharing_tally_deinit(shared->sharing, &shared->total);
    map_deinit(&shared->rows_by_pid);
    free(shared);
}

static void add_thread(void *state, struct counted_thread *thread)
{
    struct shared_target *shared = state;
    if (thread->in_total)
        ledger_add(ledger_of(shared), thread->pid, thread->tid, &shared->total);
    if (thread->row &&
        !ledger_add(ledger_of(shared), thread->pid, thread->tid, tally_of(shared, thread->row)))
        shared->target->thread_rows.late |= thread->is_new;
}

static void remove_thread(void *state, struct counted_thread *thread, bool from_event)
{
    struct shared_target *shared = state;
    if (thread->in_total)
        ledger_remove(ledger_of(shared), thread->pid, thread->tid, &shared->total, from_event);
    if (thread->row)
        ledger_remove(ledger_of(shared), thread->pid, thread->tid, thread->row->method_state, from_event);
}

static uint64_t work(void *state, uint64_t deadline_ns)
{
    (void)deadline_ns;
    sharing_commit(((struct shared_target *)state)->sharing);
    return TASK_COUNTING_IDLE;
}

static void collect_rows(struct shared_target *shared, struct process_rows *rows)
{
    const struct counting_context *counting = shared->target->counting;
    VEC_EACH(row, &rows->list) {
        struct tally *tally = (*row)->method_state;
        shared_plan_fold(&counting->shared, &counting->plan, tally, tally->words[SHARED_CPU_NS],
                         &(*row)->counts);
        sharing_tally_clear(shared->sharing, tally);
        (*row)->dropped |= tally->overflowed;
        rows->full |= tally->overflowed;
        struct tracked_process *process =
            (*row)->tid || (*row)->exited
                ? NULL
                : map_get(selection_all_processes(counting->selection), (*row)->pid);
        if (process)
            process_row_update_name(*row, process);
    }
}

/* A count is low from when a process could not be bound until it exits, which is not followed. */
static void check_limits(struct shared_target *shared, const struct sharing_state *state)
{
    if (!shared->total.overflowed && state->untimed_threads == shared->untimed_threads)
        return;
    shared->untimed_threads = state->untimed_threads;
    shared->target->total.cause = INCOMPLETE_LIMIT;
    TEXT_COPY(
        shared->target->total.note,
        "some threads are not counted or timed, because the agent's BPF maps are full; they are "
        "sized for twice the guest's threads when the first collector connects, so reconnect all collectors");
}

static void collect(void *state, struct thread_times *times)
{
    struct shared_target *shared = state;
    struct counted_target *target = shared->target;
    const struct counting_context *counting = target->counting;
    const struct tally *tally = &shared->total;
    struct sharing_state sharing = sharing_state(shared->sharing);
    collect_rows(shared, &target->rows);
    collect_rows(shared, &target->thread_rows);
    shared_plan_fold(&counting->shared, &counting->plan, tally,
                     shared->counts_machine ? counting->times.span.busy_ns : tally->words[SHARED_CPU_NS],
                     &target->total);
    shared->unsampled_ns += counting->plan.hardware_count ? tally->words[SHARED_SKIPPED_NS] : 0;
    shared->ended.ran_ns += tally->words[SHARED_RAN_NS];
    shared->ended.wait_ns += tally->words[SHARED_WAIT_NS];
    shared->ended.io_ns += tally->words[SHARED_IO_NS];
    sharing_tally_clear(shared->sharing, &shared->total);
    check_limits(shared, &sharing);

    *times = (struct thread_times){target->total.cpu_ns, UNMEASURED, UNMEASURED, UNMEASURED};
    if (shared->counts_machine)
        return;
    times->wait_ns = quantity_rise(shared->first_open_wait_ns, shared->ended.wait_ns + tally->open_wait_ns);
    if (sharing.has_runtime)
        times->ran_ns = shared->ended.ran_ns;
    if (sharing.has_io_wait)
        times->io_ns = quantity_rise(shared->first_open_io_ns, shared->ended.io_ns + tally->open_io_ns);
}

static void start(void *state)
{
    struct shared_target *shared = state;
    shared->ended = (struct thread_times){0};
    shared->first_open_wait_ns = shared->total.open_wait_ns;
    shared->first_open_io_ns = shared->total.open_io_ns;
    shared->unsampled_ns = 0;
}

static enum event_status describe(void *state, struct target_reading *reading)
{
    const struct shared_target *shared = state;
    reading->method = shared->counts_machine ? COUNTING_PER_CPU : COUNTING_SHARED;
    reading->unsampled_ns = shared->unsampled_ns;
    return EVENT_COUNTED;
}

static void cpu_online(void *state, int cpu)
{
    (void)cpu;
    ((struct shared_target *)state)->target->total.cause = INCOMPLETE_CPU_HOTPLUG;
}

/* A child inherits its parent's account even if its event is lost, but a process that newly matches does not.
 */
static void overrun(void *state)
{
    struct shared_target *shared = state;
    if (!shared->counts_machine)
        shared->target->total.cause = INCOMPLETE_MISSED;
}

const struct counting_method_calls shared_method = {
    .create = create,
    .destroy = destroy,
    .join = join,
    .leave = leave,
    .add_thread = add_thread,
    .remove_thread = remove_thread,
    .work = work,
    .collect = collect,
    .start = start,
    .describe = describe,
    .replace_cgroups = replace_cgroups,
    .cpu_online = cpu_online,
    .overrun = overrun,
};
