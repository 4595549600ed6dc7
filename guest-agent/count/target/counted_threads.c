#include "count/target/counted_threads.h"

#include "base/file.h"
#include "base/memory.h"

static bool takes_part(const struct counted_target *target, pid_t pid)
{
    return selection_takes_part(target->counting->selection, target->index, pid);
}

static bool counts_threads_of(const struct counted_target *target, pid_t pid)
{
    return target->counting->per_thread || takes_part(target, pid);
}

/* `name` is NULL if it is not known. */
static void add_thread(struct counted_target *target, pid_t pid, pid_t tid, const char *name)
{
    const struct counting_context *counting = target->counting;
    if (map_get(&target->threads, (uint64_t)tid) ||
        !selection_takes_thread(counting->selection, target->index, pid, tid))
        return;
    struct counted_thread thread = {
        .pid = pid, .tid = tid, .in_total = takes_part(target, pid), .is_new = !target->starting};
    if (counting->per_thread)
        thread.row = process_rows_add_thread(&target->thread_rows, &counting->plan, pid, tid);
    if (!thread.row && !thread.in_total)
        return;
    if (thread.row && name && name[0])
        TEXT_COPY(thread.row->name, name);
    else if (thread.row)
        file_read_line(thread.row->name, sizeof thread.row->name, "/proc/%d/task/%d/comm", pid, tid);
    if (thread.in_total && counted_target_info(target)->kind == TARGET_PID)
        TEXT_FORMAT(target->total.note, "%d is a thread of process %d, so only that thread is counted", tid,
                    pid);
    target->has_chosen_threads |= thread.in_total;
    struct counted_thread *added = memory_copy(&thread, sizeof thread);
    map_put(&target->threads, (uint64_t)tid, added);
    counting->method->add_thread(target->method_state, added);
}

static void remove_thread(struct counted_target *target, pid_t tid, bool from_event)
{
    struct counted_thread *thread = map_remove(&target->threads, (uint64_t)tid);
    if (!thread)
        return;
    target->counting->method->remove_thread(target->method_state, thread, from_event);
    if (thread->row)
        thread->row->exited = true;
    free(thread);
}

void counted_threads_add_process(struct counted_target *target, struct tracked_process *process)
{
    if (!counts_threads_of(target, process->pid))
        return;
    /* /proc may be ahead of the event, and the events of the further threads are still to come. */
    if (process->event && process->threads == 1) {
        add_thread(target, process->pid, process->pid, process->comm);
        return;
    }
    int_vec tids = {0};
    file_list_numbers(&tids, "/proc/%d/task", process->pid);
    VEC_EACH(tid, &tids)
        add_thread(target, process->pid, *tid, NULL);
    VEC_FREE(&tids);
}

enum {
    EXITED_THREADS = 0,
    ALL_THREADS = -1
};

/* Removes the threads of the process `pid`, which may also be one of the above. */
static void remove_threads(struct counted_target *target, pid_t pid, bool from_event)
{
    int_vec tids = {0};
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&target->threads, &cursor));) {
        const struct counted_thread *thread = entry->value;
        if (pid != EXITED_THREADS ? pid == ALL_THREADS || thread->pid == pid
                                  : !file_exists("/proc/%d/task/%d", thread->pid, thread->tid))
            VEC_PUSH(&tids, thread->tid);
    }
    VEC_EACH(tid, &tids)
        remove_thread(target, *tid, from_event);
    VEC_FREE(&tids);
}

void counted_threads_remove_process(struct counted_target *target, struct tracked_process *process)
{
    remove_threads(target, process->pid, process->event != NULL);
}

void counted_threads_remove_all(struct counted_target *target)
{
    remove_threads(target, ALL_THREADS, false);
}

void counted_threads_handle(struct counted_target *target, struct tracked_process *process,
                            const struct task_event *event)
{
    if (!counts_threads_of(target, process->pid))
        return;
    if (event->kind == TASK_EVENT_EXIT) {
        remove_thread(target, event->tid, false);
        return;
    }
    if (event->kind != TASK_EVENT_COMM)
        add_thread(target, process->pid, event->tid, event->comm);
    const struct counted_thread *thread = map_get(&target->threads, (uint64_t)event->tid);
    if (thread && thread->row && event->kind != TASK_EVENT_FORK)
        TEXT_COPY(thread->row->name, event->comm);
}

void counted_threads_refresh(struct counted_target *target)
{
    size_t cursor = 0;
    remove_threads(target, EXITED_THREADS, false);
    for (struct tracked_process *process;
         (process = selection_next_process(target->counting->selection, target->index, &cursor));)
        counted_threads_add_process(target, process);
}
