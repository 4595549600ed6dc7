#include "count/bpf/dispatch.h"

#include "tasks/top.h"

#include "base/text.h"
#include "system/cgroup_mounts.h"

/* `names` has those of the cgroup and of each ancestor, and ends with the root's, which is empty. */
static void join_reversed(const char *names, size_t size, char path[CGROUP_PATH_SIZE])
{
    char rest[CGROUP_PATH_SIZE];
    path[0] = '\0';
    for (const char *name = names; name < names + size && name[0]; name += strlen(name) + 1) {
        TEXT_COPY(rest, path);
        text_format(path, CGROUP_PATH_SIZE, "/%s%s", name, rest);
    }
}

static void tell_tracker(struct dispatch *dispatch, const struct record *record)
{
    static const enum task_event_kind kinds[] = {[RECORD_FORK] = TASK_EVENT_FORK,
                                                 [RECORD_RENAME] = TASK_EVENT_COMM,
                                                 [RECORD_EXEC] = TASK_EVENT_EXEC,
                                                 [RECORD_MOVE] = TASK_EVENT_MOVE,
                                                 [RECORD_EXIT] = TASK_EVENT_EXIT};
    struct task_event event = {.kind = kinds[record->kind],
                               .time_ns = record->time_ns,
                               .pid = (pid_t)record->pid,
                               .tid = (pid_t)record->thread.tid,
                               .has_threads = true,
                               .threads = (int32_t)record->thread.threads,
                               .cpu_ns = record->thread.usage.run_ns,
                               .may_detach = record->flags & RECORD_MAY_DETACH};
    memcpy(event.comm, record->thread.comm, sizeof event.comm - 1);
    char path[CGROUP_PATH_SIZE];
    if (record->kind == RECORD_FORK) {
        const struct record_fork *fork = (const void *)record->counters;
        event.parent_pid = (pid_t)fork->parent_pid;
        event.parent_tid = (pid_t)fork->parent_tid;
    } else if (record->size > sizeof *record + RECORD_NAME_SIZE &&
               (record->kind == RECORD_EXEC || record->kind == RECORD_MOVE)) {
        event.executable = (const char *)record->counters;
        event.text = event.executable + RECORD_NAME_SIZE;
        event.text_size = record->size - sizeof *record - RECORD_NAME_SIZE;
    }
    if (record->flags & RECORD_PATH_REVERSED) {
        join_reversed(event.text, event.text_size, path);
        event.text = path;
    }
    dispatch->events += record->kind != RECORD_EXIT || dispatch->programs->control->wants_threads;
    tracker_handle(dispatch->tracker, &event);
}

static void add_wait(struct dispatch *dispatch, const struct thread *thread, unsigned cpu, uint64_t end_ns,
                     uint64_t length_ns, double weight)
{
    /* Up to its last snapshot, the wait has been dealt with. */
    struct thread_wait wait = {MAX(quantity_rise(length_ns, end_ns), thread->account.last.time_ns), end_ns,
                               weight};
    const struct holders holders = {&dispatch->threads, tracker_processes(dispatch->tracker),
                                    dispatch->ended};
    holders_add_wait(&holders, thread, wait, &dispatch->cpus[cpu], &dispatch->rules);
}

static void end_slice(struct dispatch *dispatch, struct thread *thread, const struct record *record)
{
    struct threads *threads = &dispatch->threads;
    if (record->kind == RECORD_CUT && !thread && record->pid && record->pid != RECORD_FOREIGN_PID &&
        slices_undo_cut(&dispatch->cpus[record->cpu_number], record)) {
        dispatch->has_undone_cut = true;
        return;
    }
    struct slice slice;
    uint64_t probe_ns = slices_advance(&dispatch->cpus[record->cpu_number], record, &dispatch->rules, &slice);
    if (!probe_ns)
        return;
    dispatch->slices++;
    dispatch->probe_ns += probe_ns;
    dispatch->probes_with_counters += record->cpu.counter_count > 0;
    if (record->cpu.probe_ns)
        dispatch->cheapest_probe_ns = MIN(dispatch->cheapest_probe_ns, record->cpu.probe_ns);
    if (slice.follows_loss)
        threads->traced_since_ns = MAX(threads->traced_since_ns, record->time_ns);
    struct thread *unfinished = slice.unfinished_task ? threads_find(threads, slice.unfinished_task) : NULL;
    if (unfinished)
        unfinished->missed_slice = true;
    if (thread && thread->takes_slices)
        threads_add_slice(threads, thread, &slice);
    else if (thread)
        thread->missed_slice = true;

    if (!thread || !thread->takes_holders || !slice.is_whole || !slice.arrival.away_ns)
        return;
    if (thread->account.last.usage.sleeps)
        thread_account_sample_sleep(&thread->account, slice.arrival.away_ns, slice.arrival.was_in_io);
    add_wait(dispatch, thread, record->cpu_number, slice.arrival.time_ns, slice.arrival.waited_ns,
             MAX(threads->weight, 1));
}

/* Returns the thread's run time since its last snapshot. */
static uint64_t charge(struct dispatch *dispatch, struct thread *thread, const struct record *record)
{
    uint64_t run_ns = threads_charge(&dispatch->threads, thread, record);
    struct tracked_process *process =
        thread->disk_bytes ? map_get(tracker_processes(dispatch->tracker), (uint64_t)thread->pid) : NULL;
    if (process && !process->kernel_thread) {
        struct list_row row = {ROW_GUEST_PROCESS, (uint64_t)thread->pid, .amount = thread->disk_bytes};
        top_name(process, row.name);
        list_add_by_name(&dispatch->disk_users, &row);
    }
    return run_ns;
}

/*
 * What a thread has done so far goes to the targets that it had, and then it is classified again. An exec is
 * the exception: perf counts the new program from the rename that comes just before.
 */
void dispatch_record(struct dispatch *dispatch, const struct record *record)
{
    struct threads *threads = &dispatch->threads;
    if (record->kind == RECORD_EXIT && !(record->flags & RECORD_HAS_CPU) &&
        threads_charge_brief(threads, record)) {
        tell_tracker(dispatch, record);
        return;
    }
    bool changes_first = record->kind == RECORD_FORK || record->kind == RECORD_EXEC;
    if (changes_first)
        tell_tracker(dispatch, record);
    struct thread *thread = record->flags & RECORD_HAS_THREAD ? threads_find_or_add(threads, record)
                            : record->pid                     ? threads_find(threads, record->task)
                                                              : NULL;
    if (record->flags & RECORD_HAS_CPU)
        end_slice(dispatch, thread, record);
    if (!thread || !(record->flags & RECORD_HAS_THREAD))
        return;
    if (record->kind == RECORD_EXEC)
        threads_classify(threads, thread, record);
    uint64_t run_ns = charge(dispatch, thread, record);
    if (record->kind == RECORD_EXIT && record->thread.tid == record->pid)
        holders_note_exit(dispatch->ended, thread, tracker_processes(dispatch->tracker));
    if (record->kind <= RECORD_SNAPSHOT)
        threads_refresh(threads, thread, record, run_ns);
    else if (record->kind != RECORD_FREE && !changes_first)
        tell_tracker(dispatch, record);
    if (record->kind == RECORD_RENAME || record->kind == RECORD_MOVE)
        threads_classify(threads, thread, record);
    else if (record->kind == RECORD_EXIT || record->kind == RECORD_FREE)
        threads_end(threads, thread, record);
}

void dispatch_listed(struct dispatch *dispatch, const struct record *record)
{
    struct threads *threads = &dispatch->threads;
    struct thread *thread = threads_find_or_add(threads, record);
    if (!thread)
        return;
    if (record->thread.tid == record->pid)
        threads_note_ended(threads, thread, &record->ended);
    thread->listing = threads->listing;
    if (thread->takes_holders && record->thread.state == THREAD_QUEUED)
        add_wait(dispatch, thread, record->cpu_number, record->time_ns, threads_age_of(threads, record), 1);
    threads_refresh(threads, thread, record, charge(dispatch, thread, record));
    if (record->thread.tid == record->pid && record->thread.threads > 0)
        tracker_note_threads(dispatch->tracker, (pid_t)record->pid, (int32_t)record->thread.threads);
}
