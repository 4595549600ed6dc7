#include "tasks/tracker.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "io/loop.h"
#include "tasks/hotplug.h"
#include "tasks/proc_reader.h"
#include "tasks/sideband.h"
#include "tasks/tracker_state.h"

enum {
    /* After a process's exit record, poll it at this rate until the timeout; then leave it to the scan. */
    EXIT_POLL_MS = 20,
    EXIT_TIMEOUT_MS = 500,
    /* A fork record's timestamp can be this much later than the process's appearance in /proc. */
    FORK_RECORD_DELAY_MS = 100,
    /* An exit record this soon after an exec probably means that the kernel dropped the task's events. */
    DETACH_US = 100,
};

static void on_exit_timer(uv_timer_t *timer);

static void remove_process(struct tracker *tracker, struct tracked_process *process)
{
    process->gone = true;
    TRACKER_NOTIFY(tracker, exited, process);
    map_remove(&tracker->processes, (uint64_t)process->pid);
    free(process);
}

void tracker_set_threads(struct tracker *tracker, struct tracked_process *process, int32_t threads)
{
    int32_t before = process->threads;
    process->threads = threads;
    if (threads != before)
        TRACKER_NOTIFY(tracker, threads_changed, process, before);
}

void tracker_note_threads(struct tracker *tracker, pid_t pid, int32_t threads)
{
    struct tracked_process *process = tracker_find(tracker, pid);
    if (process)
        tracker_set_threads(tracker, process, threads);
}

/* Removes an earlier process that had the pid of this fork. */
static void make_way(struct tracker *tracker, const struct task_event *fork)
{
    struct tracked_process *old = tracker_find(tracker, fork->pid);
    bool is_the_same =
        old && old->start_uncertainty_ns && !old->leader_exited &&
        fork->time_ns < old->start_ns + old->start_uncertainty_ns + FORK_RECORD_DELAY_MS * NS_PER_MS;
    if (old && !is_the_same)
        remove_process(tracker, old);
}

static void handle_fork(struct tracker *tracker, const struct task_event *event)
{
    make_way(tracker, event);
    if (tracker_find(tracker, event->pid))
        return; /* a scan found it first */
    const struct tracked_process *parent = tracker_find(tracker, event->parent_pid);
    if (!parent) {
        scan_add(tracker, event->pid);
        return;
    }
    struct tracked_process *process = NEW(struct tracked_process);
    *process = (struct tracked_process){.pid = event->pid,
                                        .parent_pid = parent->pid,
                                        .event = event,
                                        .threads = 1,
                                        .kernel_thread = parent->kernel_thread,
                                        .start_ns = event->time_ns,
                                        .forked_by_main_thread = event->parent_tid == event->parent_pid,
                                        .unknown_origin_ns = parent->unknown_origin_ns,
                                        .changed_ns = event->time_ns,
                                        .reader = tracker->command_lines,
                                        .names = parent->names,
                                        .container = parent->container};
    TEXT_COPY(process->comm, parent->comm);
    map_put(&tracker->processes, (uint64_t)process->pid, process);
    TRACKER_NOTIFY(tracker, started, process, parent);
    process->event = NULL;
}

void tracker_change_name(struct tracker *tracker, struct tracked_process *process, const char *comm,
                         uint64_t time_ns, bool is_exec)
{
    if (is_exec)
        TRACKER_NOTIFY(tracker, ending, process);
    TEXT_COPY(process->comm, comm);
    if (is_exec)
        process_note_exec(process, process->event);
    process->changed_ns = time_ns;
    TRACKER_NOTIFY(tracker, changed, process);
}

/*
 * The main thread is alive after its exit record. Either an exec made the process non-dumpable, as a setuid
 * exec does, and the kernel dropped its events; or another thread called exec and became the main thread.
 */
void tracker_cancel_exit(struct tracker *tracker, struct tracked_process *process)
{
    bool no_thread_left = process->threads <= 0;
    process->leader_exited = false;
    tracker_set_threads(tracker, process, MAX(process->threads, 1));
    TRACKER_NOTIFY(tracker, detached, process, no_thread_left);
}

static void handle_exit(struct tracker *tracker, struct tracked_process *process,
                        const struct task_event *event)
{
    /* With the number of threads at hand, there is no need to ask /proc whether the process has gone. */
    if (event->has_threads) {
        process->leader_exited = true;
        process->changed_ns = event->time_ns;
        process->exited_cpu_ns += event->cpu_ns;
        return;
    }
    if (!process->leader_exited || process->threads <= 0)
        VEC_PUSH(&tracker->exiting, process->pid);
    bool follows_exec = event->time_ns - process->exec_ns < DETACH_US * 1000;
    tracker->check_exits_now |= follows_exec;
    process->leader_exited = true;
    process->changed_ns = event->time_ns;
    /*
     * The inherited sideband event is dropped along with the counters, so no later record will show that the
     * process is still alive.
     */
    if (follows_exec && !tracker->has_task_events)
        tracker_cancel_exit(tracker, process);
}

static void count_threads(struct tracker *tracker, struct tracked_process *process,
                          const struct task_event *event)
{
    if (event->has_threads) {
        /* A thread that was not reported when it started still counts towards the peak. */
        if (event->kind == TASK_EVENT_EXIT && process->threads <= event->threads)
            tracker_set_threads(tracker, process, event->threads + 1);
        tracker_set_threads(tracker, process, event->threads);
        return;
    }
    int32_t threads = process->threads + (event->kind == TASK_EVENT_FORK) - (event->kind == TASK_EVENT_EXIT);
    bool leader_lives =
        !process->leader_exited && !(event->kind == TASK_EVENT_EXIT && event->tid == event->pid);
    /* A count from /proc can be off by the threads that started or exited while it was read. */
    if (event->time_ns > process->read_ns)
        tracker_set_threads(tracker, process,
                            event->kind == TASK_EVENT_EXEC ? 1 : MAX(threads, leader_lives));
}

void tracker_handle(struct tracker *tracker, const struct task_event *event)
{
    if (event->kind == TASK_EVENT_LOST) {
        TRACKER_NOTIFY(tracker, overrun);
        tracker->needs_full_scan = true;
        scan_within(tracker, EXIT_POLL_MS);
        return;
    }
    if (event->time_ns < tracker->switched_ns)
        return;
    pid_t actor_tid = event->kind == TASK_EVENT_FORK ? event->parent_tid : event->tid;
    pid_t actor_pid = event->kind == TASK_EVENT_FORK ? event->parent_pid : event->pid;
    struct tracked_process *actor = actor_tid == actor_pid ? tracker_find(tracker, actor_pid) : NULL;
    if (actor && actor->leader_exited && event->kind != TASK_EVENT_COMM && event->kind != TASK_EVENT_MOVE)
        tracker_cancel_exit(tracker, actor);

    bool main_thread = event->pid == event->tid;
    if (event->kind == TASK_EVENT_FORK && main_thread) {
        handle_fork(tracker, event);
        return;
    }
    struct tracked_process *process = tracker_find(tracker, event->pid);
    if (!process)
        return;
    count_threads(tracker, process, event);
    if (event->kind == TASK_EVENT_EXEC) {
        process->kernel_thread = false;
        process->exec_ns = event->time_ns;
    }
    process->event = event;
    /* An exec's event knows better than /proc, which may show a later program. */
    process->arguments = event->kind == TASK_EVENT_EXEC ? event->text : NULL;
    process->arguments_size = event->text_size;
    if (event->kind == TASK_EVENT_MOVE)
        process->container.due_ns = 0;
    else
        TRACKER_NOTIFY(tracker, thread, process, event);
    if ((event->kind == TASK_EVENT_EXEC || event->kind == TASK_EVENT_COMM) && main_thread)
        tracker_change_name(tracker, process, event->comm, event->time_ns, event->kind == TASK_EVENT_EXEC);
    else if (event->kind == TASK_EVENT_MOVE)
        TRACKER_NOTIFY(tracker, changed, process);
    else if (event->kind == TASK_EVENT_EXIT && (main_thread || process->leader_exited))
        handle_exit(tracker, process, event);
    if (event->may_detach)
        TRACKER_NOTIFY(tracker, detached, process, false);
    process->event = NULL;
    process->arguments = NULL;
    if (event->has_threads && event->kind == TASK_EVENT_EXIT && event->threads == 0)
        remove_process(tracker, process);
}

static void handle_record(void *context, const struct task_event *event)
{
    tracker_handle(context, event);
}

static void read_task_events(struct tracker *tracker)
{
    if (tracker->source.read)
        tracker->source.read(tracker->source.context);
    else if (tracker->sideband)
        sideband_read(tracker->sideband, handle_record);
}

/*
 * Removes exited processes. Their last task events are handled first, because the fork records of their
 * children refer to them.
 */
void tracker_remove_exited(struct tracker *tracker, int_vec *pids)
{
    if (pids->count > 0)
        read_task_events(tracker);
    VEC_EACH(pid, pids) {
        struct tracked_process *process = tracker_find(tracker, *pid);
        if (process && process->gone)
            remove_process(tracker, process);
    }
    VEC_FREE(pids);
    if (tracker->exiting.count > 0)
        loop_timer_start_within(tracker->exit_timer, on_exit_timer, EXIT_POLL_MS);
}

static void check_exiting(struct tracker *tracker)
{
    int_vec gone = {0};
    size_t kept = 0;
    tracker->check_exits_now = false;
    VEC_EACH(pid, &tracker->exiting) {
        struct tracked_process *process = tracker_find(tracker, *pid);
        struct proc_stat stat;
        if (!process || !process->leader_exited)
            continue;
        process->gone = !scan_is_alive(process, &stat);
        if (process->gone)
            VEC_PUSH(&gone, *pid);
        else if (!stat.exiting)
            tracker_cancel_exit(tracker, process);
        else if (clock_monotonic_ns() < process->changed_ns + EXIT_TIMEOUT_MS * NS_PER_MS)
            tracker->exiting.items[kept++] = *pid;
    }
    tracker->exiting.count = kept;
    tracker_remove_exited(tracker, &gone);
}

static void on_exit_timer(uv_timer_t *timer)
{
    tracker_sync(timer->data);
}

static void on_task_events(void *context)
{
    struct tracker *tracker = context;
    read_task_events(tracker);
    /*
     * A process has not finished exiting when its exit record arrives, so checking at once would be wasted.
     */
    bool nearly_due = uv_is_active((uv_handle_t *)tracker->exit_timer) &&
                      uv_timer_get_due_in(tracker->exit_timer) < EXIT_POLL_MS / 2;
    if (tracker->check_exits_now || nearly_due) {
        uv_timer_stop(tracker->exit_timer);
        check_exiting(tracker);
    }
    if (tracker->exiting.count > 0)
        loop_timer_start_within(tracker->exit_timer, on_exit_timer, EXIT_POLL_MS);
}

void tracker_sync(struct tracker *tracker)
{
    read_task_events(tracker);
    check_exiting(tracker);
}

static void on_cpu_online(void *context, int cpu)
{
    struct tracker *tracker = context;
    if (tracker->source.cpu_online)
        tracker->source.cpu_online(tracker->source.context, cpu);
    else if (tracker->has_task_events)
        sideband_reopen(tracker->sideband, cpu);
    TRACKER_NOTIFY(tracker, cpu_online, cpu);
    tracker->needs_full_scan = true;
    scan_within(tracker, 0);
}

static void on_command_line(void *context, uint64_t tag, char *text, size_t size)
{
    struct tracker *tracker = context;
    /* After an exec, the text may belong to either program. */
    read_task_events(tracker);
    struct tracked_process *process = tracker_find(tracker, (pid_t)(uint32_t)tag);
    if ((uint32_t)tag == 0)
        TRACKER_NOTIFY(tracker, all_read, tag);
    if (!process || process->read_tag != tag)
        return;
    process->read_tag = 0;
    process->arguments = text;
    process->arguments_size = size;
    process_names(process);
    TRACKER_NOTIFY(tracker, arguments_read, process);
    process->arguments = NULL;
}

uint64_t tracker_await_reads(struct tracker *tracker)
{
    return proc_reader_request_barrier(tracker->command_lines);
}

static struct tracker *create(uv_loop_t *loop)
{
    struct tracker *tracker = loop->data = NEW(struct tracker);
    tracker->loop = loop;
    tracker->scan_timer = loop_timer_create(loop, tracker);
    tracker->exit_timer = loop_timer_create(loop, tracker);
    tracker->scan_slices = loop_idle_create(loop, tracker);
    tracker->command_lines =
        proc_reader_create(loop, &(struct proc_reader_options){"cmdline", PROCESS_COMMAND_LINE_SIZE - 1,
                                                               on_command_line, tracker});
    hotplug_init(&tracker->hotplug, loop, on_cpu_online, tracker);
    return tracker;
}

static void open_sideband(struct tracker *tracker)
{
    tracker->sideband = sideband_create(tracker->loop, &tracker->hotplug.online, -1, on_task_events, tracker);
    tracker->has_task_events = tracker->sideband != NULL;
}

static void destroy(struct tracker *tracker)
{
    tracker->loop->data = NULL;
    loop_handle_destroy(tracker->scan_slices);
    VEC_FREE(&tracker->unscanned);
    sideband_destroy(tracker->sideband);
    proc_reader_destroy(tracker->command_lines);
    hotplug_deinit(&tracker->hotplug);
    loop_handle_destroy(tracker->scan_timer);
    loop_handle_destroy(tracker->exit_timer);
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&tracker->processes, &cursor));)
        free(entry->value);
    map_deinit(&tracker->processes);
    VEC_FREE(&tracker->exiting);
    VEC_FREE(&tracker->subscribers);
    free(tracker);
}

static void update_source(const struct tracker *tracker)
{
    bool needs_threads = false;
    VEC_EACH(subscriber, &tracker->subscribers)
        needs_threads |= subscriber->needs_threads;
    if (tracker->source.read)
        tracker->source.report_threads(tracker->source.context, needs_threads);
}

struct tracker *tracker_add_source(uv_loop_t *loop, const struct task_source *source)
{
    struct tracker *tracker = loop->data ? loop->data : create(loop);
    tracker->source = *source;
    update_source(tracker);
    if (tracker->sideband) {
        sideband_read(tracker->sideband, handle_record);
        tracker->switched_ns = clock_monotonic_ns();
        sideband_destroy(tracker->sideband);
        tracker->sideband = NULL;
    }
    tracker->has_task_events = true;
    return tracker;
}

void tracker_remove_source(struct tracker *tracker)
{
    if (tracker->subscribers.count == 0) {
        destroy(tracker);
        return;
    }
    open_sideband(tracker);
    read_task_events(tracker);
    tracker->switched_ns = clock_monotonic_ns();
    tracker->source = (struct task_source){0};
}

struct tracker *tracker_subscribe(uv_loop_t *loop, bool needs_threads,
                                  const struct tracker_listener *listener, void *context)
{
    if (!loop->data)
        open_sideband(create(loop));
    struct tracker *tracker = loop->data;
    if (!tracker->has_task_events || tracker->scans == 0)
        scan_start(tracker);
    VEC_PUSH(&tracker->subscribers, ((struct tracker_subscriber){listener, context, needs_threads}));
    update_source(tracker);
    return tracker;
}

void tracker_unsubscribe(struct tracker *tracker, const void *context)
{
    for (size_t i = tracker->subscribers.count; i > 0; i--)
        if (tracker->subscribers.items[i - 1].context == context)
            VEC_REMOVE(&tracker->subscribers, i - 1);
    update_source(tracker);
    if (tracker->subscribers.count == 0 && !tracker->source.read)
        destroy(tracker);
}

const struct map *tracker_processes(const struct tracker *tracker)
{
    return &tracker->processes;
}

bool tracker_has_task_events(const struct tracker *tracker)
{
    return tracker->has_task_events;
}

void tracker_follow(struct tracker *tracker, pid_t pid)
{
    if (!tracker->sideband && !tracker->has_task_events)
        tracker->sideband =
            sideband_create(tracker->loop, &tracker->hotplug.online, pid, on_task_events, tracker);
}
