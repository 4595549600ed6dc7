#include "count/perf/counted_threads.h"

#include <errno.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "count/perf/kernel_memory.h"

struct counted_thread {
    pid_t pid, tid;
    bool in_total;           /* the rest of its process is not in the target */
    struct process_row *row; /* or NULL */
    struct counter_set *parts[PART_COUNT];
};

static const struct event_plan *plan_of(const struct counted_threads *threads)
{
    return &threads->target->counting->plan;
}

static bool takes_part(const struct counted_target *target, pid_t pid)
{
    return selection_takes_part(target->counting->selection, target->index, pid);
}

static bool counts_threads_of(const struct counted_target *target, pid_t pid)
{
    return target->counting->per_thread || takes_part(target, pid);
}

static struct counted_thread *next_thread(const struct counted_threads *threads, size_t *cursor)
{
    struct map_entry *entry = map_next(&threads->by_tid, cursor);
    return entry ? entry->value : NULL;
}

static void open_part(struct counted_threads *threads, struct counted_thread *thread, enum plan_part part)
{
    errno = EMFILE;
    if (kernel_memory_reserve(plan_of(threads), part, 1) &&
        !(thread->parts[part] = counter_set_open(
              plan_of(threads), &(struct counter_scope){.task = thread->tid, .cpu = -1, .part = part})))
        kernel_memory_reserve(plan_of(threads), part, -1);
    /* Without the windowed part, the thread's time is a gap that is estimated, or else not counted. */
    if (thread->parts[part] || part == PART_WINDOWED)
        return;
    if (thread->in_total)
        threads->status = perf_status_of_errno(errno);
    else if (errno != ESRCH)
        TEXT_FORMAT(threads->target->total.note,
                    "some threads have no row (%s); their counts are in the last row",
                    perf_explain_errno(errno));
    if (thread->row)
        thread->row->dropped = true;
}

static void collect_part(struct counted_threads *threads, struct counted_thread *thread, enum plan_part part)
{
    struct event_counts *total = &threads->target->total;
    if (!thread->parts[part])
        return;
    event_counts_clear(&threads->delta);
    if (!counter_set_collect(thread->parts[part], plan_of(threads), &threads->delta) && thread->in_total)
        total->cause = INCOMPLETE_READ_FAILED;
    if (thread->in_total)
        event_counts_add(total, &threads->delta);
    if (thread->row)
        event_counts_add(&thread->row->counts, &threads->delta);
}

static void close_part(struct counted_threads *threads, struct counted_thread *thread, enum plan_part part)
{
    collect_part(threads, thread, part);
    if (thread->parts[part])
        kernel_memory_reserve(plan_of(threads), part, -1);
    counter_set_close(thread->parts[part]);
    thread->parts[part] = NULL;
}

/* `name` is NULL if it is not known. */
static void add_thread(struct counted_threads *threads, pid_t pid, pid_t tid, const char *name)
{
    struct counted_target *target = threads->target;
    const struct counting_context *counting = target->counting;
    if (map_get(&threads->by_tid, (uint64_t)tid) ||
        !selection_takes_thread(counting->selection, target->index, pid, tid))
        return;
    struct counted_thread thread = {.pid = pid, .tid = tid, .in_total = takes_part(target, pid)};
    if (counting->per_thread)
        thread.row = process_rows_add_thread(&target->thread_rows, &counting->plan, pid, tid);
    if (!thread.row && !thread.in_total)
        return;
    if (thread.row && name && name[0])
        TEXT_COPY(thread.row->name, name);
    else if (thread.row)
        file_read_line(thread.row->name, sizeof thread.row->name, "/proc/%d/task/%d/comm", pid, tid);
    if (thread.in_total)
        counted_target_note_thread(target, pid, tid);
    threads->has_chosen |= thread.in_total;
    open_part(threads, &thread, PART_ALWAYS);
    if (thread.parts[PART_ALWAYS] && threads->has_windowed_part)
        open_part(threads, &thread, PART_WINDOWED);
    target->thread_rows.late |= thread.parts[PART_ALWAYS] && !target->starting;
    map_put(&threads->by_tid, (uint64_t)tid, memory_copy(&thread, sizeof thread));
}

static void remove_thread(struct counted_threads *threads, pid_t tid)
{
    struct counted_thread *thread = map_remove(&threads->by_tid, (uint64_t)tid);
    if (!thread)
        return;
    close_part(threads, thread, PART_WINDOWED);
    close_part(threads, thread, PART_ALWAYS);
    if (thread->row)
        thread->row->exited = true;
    free(thread);
}

/* Adds the threads that the process has now, as far as they are wanted and not known yet. */
static void add_process(struct counted_threads *threads, struct tracked_process *process)
{
    if (!counts_threads_of(threads->target, process->pid))
        return;
    /* /proc may be ahead of the event, and the events of the further threads are still to come. */
    if (process->event && process->threads == 1) {
        add_thread(threads, process->pid, process->pid, process->comm);
        return;
    }
    int_vec tids = {0};
    file_list_numbers(&tids, "/proc/%d/task", process->pid);
    VEC_EACH(tid, &tids)
        add_thread(threads, process->pid, *tid, NULL);
    VEC_FREE(&tids);
}

enum {
    EXITED_THREADS = 0,
    ALL_THREADS = -1
};

/* Removes the threads of the process `pid`, which may also be one of the above. */
static void remove_threads(struct counted_threads *threads, pid_t pid)
{
    int_vec tids = {0};
    size_t cursor = 0;
    for (const struct counted_thread *thread; (thread = next_thread(threads, &cursor));)
        if (pid != EXITED_THREADS ? pid == ALL_THREADS || thread->pid == pid
                                  : !file_exists("/proc/%d/task/%d", thread->pid, thread->tid))
            VEC_PUSH(&tids, thread->tid);
    VEC_EACH(tid, &tids)
        remove_thread(threads, *tid);
    VEC_FREE(&tids);
}

void counted_threads_init(struct counted_threads *threads, struct counted_target *target)
{
    *threads = (struct counted_threads){.target = target};
    event_counts_init(&threads->delta, plan_of(threads));
}

void counted_threads_deinit(struct counted_threads *threads)
{
    remove_threads(threads, ALL_THREADS);
    map_deinit(&threads->by_tid);
    event_counts_deinit(&threads->delta);
}

static void handle_event(struct counted_threads *threads, const struct task_event *event)
{
    if (event->kind == TASK_EVENT_EXIT) {
        remove_thread(threads, event->tid);
        return;
    }
    if (event->kind != TASK_EVENT_COMM)
        add_thread(threads, event->pid, event->tid, event->comm);
    const struct counted_thread *thread = map_get(&threads->by_tid, (uint64_t)event->tid);
    if (thread && thread->row && event->kind != TASK_EVENT_FORK)
        TEXT_COPY(thread->row->name, event->comm);
}

void counted_threads_change(struct counted_threads *threads, const struct target_change *change)
{
    if (change->kind == TARGET_JOINED)
        add_process(threads, change->process);
    else if (change->kind == TARGET_LEFT)
        remove_threads(threads, change->process->pid);
    else if (change->kind == TARGET_THREAD_EVENT && counts_threads_of(threads->target, change->process->pid))
        handle_event(threads, change->event);
    else if (change->kind == TARGET_EVENTS_LOST)
        counted_threads_refresh(threads);
}

void counted_threads_refresh(struct counted_threads *threads)
{
    const struct counted_target *target = threads->target;
    size_t cursor = 0;
    remove_threads(threads, EXITED_THREADS);
    for (struct tracked_process *process;
         (process = selection_next_process(target->counting->selection, target->index, &cursor));)
        add_process(threads, process);
}

void counted_threads_set_windowed(struct counted_threads *threads, bool is_open)
{
    size_t cursor = 0;
    threads->has_windowed_part = is_open;
    for (struct counted_thread *thread; (thread = next_thread(threads, &cursor));) {
        close_part(threads, thread, PART_WINDOWED);
        if (is_open && thread->parts[PART_ALWAYS])
            open_part(threads, thread, PART_WINDOWED);
    }
}

void counted_threads_collect(struct counted_threads *threads)
{
    size_t cursor = 0;
    for (struct counted_thread *thread; (thread = next_thread(threads, &cursor));) {
        collect_part(threads, thread, PART_ALWAYS);
        collect_part(threads, thread, PART_WINDOWED);
    }
}

uint64_t counted_threads_in_target(const struct counted_threads *threads)
{
    const struct counted_target *target = threads->target;
    if (!threads->has_chosen)
        return UNMEASURED;
    uint64_t count = 0;
    size_t cursor = 0;
    for (struct tracked_process *process;
         (process = selection_next_process(target->counting->selection, target->index, &cursor));)
        count += takes_part(target, process->pid) ? 0 : (uint64_t)MAX(process->threads, 0);
    cursor = 0;
    for (const struct counted_thread *thread; (thread = next_thread(threads, &cursor));)
        count += thread->in_total;
    return count;
}
