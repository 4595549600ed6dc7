#include "select/tracker.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "io/loop.h"
#include "perf/counter.h"
#include "select/hotplug.h"
#include "select/sideband.h"

enum {
    SCAN_MS = 5000,
    QUICK_SCAN_MS = 250, /* without task events */
    /* The other scans read only processes that are new or gone, or, without task events, changed recently. */
    SCANS_PER_FULL_SCAN = 12,
    RECENT_CHANGE_MS = 2000,
    /* After a process's exit record, poll it at this rate until the timeout; then leave it to the scan. */
    EXIT_POLL_MS = 20,
    EXIT_TIMEOUT_MS = 500,
    /* A fork record's timestamp can be this much later than the process's appearance in /proc. */
    FORK_RECORD_DELAY_MS = 100,
    /* An exit record this soon after an exec probably means that the kernel dropped the task's events. */
    DETACH_US = 100,
};

struct tracker_subscriber {
    const struct tracker_listener *listener;
    void *context;
};

struct tracker {
    uv_loop_t *loop;
    VEC(struct tracker_subscriber) subscribers;
    struct map processes;
    int_vec exiting;           /* pids whose main thread has exited */
    struct sideband *sideband; /* or NULL */
    bool has_task_events;      /* the sideband covers every process */
    struct hotplug hotplug;
    uv_timer_t *scan_timer, *exit_timer;
    unsigned scans;
    bool needs_full_scan; /* task events may have been lost */
    bool check_exits_now;
};

#define NOTIFY(tracker, event, ...)                                                                          \
    do {                                                                                                     \
        VEC_EACH(subscriber, &(tracker)->subscribers)                                                        \
            subscriber->listener->event(subscriber->context, ##__VA_ARGS__);                                 \
    } while (0)

static void on_scan_timer(uv_timer_t *timer);
static void on_exit_timer(uv_timer_t *timer);

static struct tracked_process *find(const struct tracker *tracker, pid_t pid)
{
    return map_get(&tracker->processes, (uint64_t)pid);
}

static void remove_process(struct tracker *tracker, struct tracked_process *process)
{
    process->gone = true;
    NOTIFY(tracker, exited, process);
    map_remove(&tracker->processes, (uint64_t)process->pid);
    free(process);
}

static void set_threads(struct tracker *tracker, struct tracked_process *process, int32_t threads)
{
    int32_t before = process->threads;
    process->threads = threads;
    if (threads != before)
        NOTIFY(tracker, threads_changed, process, before);
}

static bool is_dead(const struct proc_stat *stat)
{
    return (stat->state == 'Z' || stat->state == 'X') && stat->threads <= 1;
}

static bool is_alive(struct tracked_process *process, struct proc_stat *stat)
{
    errno = 0;
    if (process_read_stat(process, stat))
        return !is_dead(stat);
    if (errno != EMFILE && errno != ENFILE && errno != ENOMEM)
        return false;
    /* We ran out of resources and learned nothing, so assume that it is unchanged. */
    *stat = (struct proc_stat){.threads = (uint32_t)process->threads, .exiting = process->leader_exited};
    TEXT_COPY(stat->comm, process->comm);
    return true;
}

/* Without task events, the only sign of a setuid exec is that we may no longer count the process. */
static bool has_become_privileged(const struct tracked_process *process)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1, .disabled = 1};
    int fd = perf_open(&attr, process->pid, -1, -1, 0);
    if (fd >= 0)
        close(fd);
    return fd < 0 && perf_status_of_errno(errno) == EVENT_DENIED;
}

static void add_scanned(struct tracker *tracker, pid_t pid, const struct proc_stat *stat)
{
    struct tracked_process *process = NEW(struct tracked_process);
    process->pid = pid;
    process->threads = (int32_t)stat->threads - (stat->state == 'Z');
    process->kernel_thread = stat->kernel_thread;
    TEXT_COPY(process->comm, stat->comm);
    process_set_start_time(process, stat->start_ticks);
    process->changed_ns = process->start_ns;
    process->read_ns = process->unknown_origin_ns = clock_monotonic_ns();
    const struct tracked_process *parent = find(tracker, stat->parent);
    process->forked_by_main_thread = parent && parent->threads == 1;
    map_put(&tracker->processes, (uint64_t)pid, process);
    NOTIFY(tracker, started, process, parent);
    if (!tracker->has_task_events && tracker->subscribers.count > 0 && !process->kernel_thread &&
        has_become_privileged(process)) {
        process->changed_ns = process->read_ns;
        NOTIFY(tracker, detached, process, true);
    }
}

static void handle_fork(struct tracker *tracker, const struct task_event *event)
{
    struct tracked_process *old = find(tracker, event->pid);
    if (old && old->start_uncertainty_ns && !old->leader_exited &&
        event->time_ns < old->start_ns + old->start_uncertainty_ns + FORK_RECORD_DELAY_MS * NS_PER_MS)
        return; /* a scan found it first */
    if (old)
        remove_process(tracker, old);

    const struct tracked_process *parent = find(tracker, event->parent_pid);
    struct proc_stat stat;
    if (!parent) {
        if (proc_read_stat(event->pid, &stat) && !is_dead(&stat))
            add_scanned(tracker, event->pid, &stat);
        return;
    }
    struct tracked_process *process = NEW(struct tracked_process);
    *process = (struct tracked_process){.pid = event->pid,
                                        .threads = 1,
                                        .kernel_thread = parent->kernel_thread,
                                        .start_ns = event->time_ns,
                                        .forked_by_main_thread = event->parent_tid == event->parent_pid,
                                        .unknown_origin_ns = parent->unknown_origin_ns,
                                        .changed_ns = event->time_ns,
                                        .names = parent->names};
    TEXT_COPY(process->comm, parent->comm);
    map_put(&tracker->processes, (uint64_t)process->pid, process);
    NOTIFY(tracker, started, process, parent);
}

static void change_name(struct tracker *tracker, struct tracked_process *process, const char *comm,
                        uint64_t time_ns)
{
    TEXT_COPY(process->comm, comm);
    process->names.known = false;
    process->changed_ns = time_ns;
    NOTIFY(tracker, changed, process);
}

/*
 * The main thread is alive after its exit record. Either an exec made the process non-dumpable, as a setuid
 * exec does, and the kernel dropped its events; or another thread called exec and became the main thread.
 */
static void cancel_exit(struct tracker *tracker, struct tracked_process *process)
{
    bool no_thread_left = process->threads <= 0;
    process->leader_exited = false;
    set_threads(tracker, process, MAX(process->threads, 1));
    NOTIFY(tracker, detached, process, no_thread_left);
}

static void handle_exit(struct tracker *tracker, struct tracked_process *process,
                        const struct task_event *event)
{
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
        cancel_exit(tracker, process);
}

static void count_threads(struct tracker *tracker, struct tracked_process *process,
                          const struct task_event *event)
{
    int32_t threads = process->threads + (event->kind == TASK_EVENT_FORK) - (event->kind == TASK_EVENT_EXIT);
    bool leader_lives =
        !process->leader_exited && !(event->kind == TASK_EVENT_EXIT && event->tid == event->pid);
    /* A count from /proc can be off by the threads that started or exited while it was read. */
    if (event->time_ns > process->read_ns)
        set_threads(tracker, process, event->kind == TASK_EVENT_EXEC ? 1 : MAX(threads, leader_lives));
}

static void handle_task_event(void *context, const struct task_event *event)
{
    struct tracker *tracker = context;
    if (event->kind == TASK_EVENT_LOST) {
        NOTIFY(tracker, overrun);
        tracker->needs_full_scan = true;
        loop_timer_start_within(tracker->scan_timer, on_scan_timer, EXIT_POLL_MS);
        return;
    }
    struct tracked_process *actor =
        find(tracker, event->kind == TASK_EVENT_FORK ? event->parent_tid : event->tid);
    if (actor && actor->leader_exited && event->kind != TASK_EVENT_COMM)
        cancel_exit(tracker, actor);

    bool main_thread = event->pid == event->tid;
    if (event->kind == TASK_EVENT_FORK && main_thread) {
        handle_fork(tracker, event);
        return;
    }
    struct tracked_process *process = find(tracker, event->pid);
    if (!process)
        return;
    count_threads(tracker, process, event);
    if (event->kind == TASK_EVENT_EXEC) {
        process->kernel_thread = false;
        process->exec_ns = event->time_ns;
    }
    if ((event->kind == TASK_EVENT_EXEC || event->kind == TASK_EVENT_COMM) && main_thread)
        change_name(tracker, process, event->comm, event->time_ns);
    else if (event->kind == TASK_EVENT_EXIT && (main_thread || process->leader_exited))
        handle_exit(tracker, process, event);
}

static void read_task_events(struct tracker *tracker)
{
    if (tracker->sideband)
        sideband_read(tracker->sideband, handle_task_event);
}

/*
 * Removes exited processes. Their last task events are handled first, because the fork records of their
 * children refer to them.
 */
static void remove_exited(struct tracker *tracker, int_vec *pids)
{
    if (pids->count > 0)
        read_task_events(tracker);
    VEC_EACH(pid, pids) {
        struct tracked_process *process = find(tracker, *pid);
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
        struct tracked_process *process = find(tracker, *pid);
        struct proc_stat stat;
        if (!process || !process->leader_exited)
            continue;
        process->gone = !is_alive(process, &stat);
        if (process->gone)
            VEC_PUSH(&gone, *pid);
        else if (!stat.exiting)
            cancel_exit(tracker, process);
        else if (clock_monotonic_ns() < process->changed_ns + EXIT_TIMEOUT_MS * NS_PER_MS)
            tracker->exiting.items[kept++] = *pid;
    }
    tracker->exiting.count = kept;
    remove_exited(tracker, &gone);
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

static void update(struct tracker *tracker, struct tracked_process *process, const struct proc_stat *stat)
{
    /* An event after its exit record may have been lost. */
    if (process->leader_exited && !stat->exiting)
        cancel_exit(tracker, process);
    uint64_t last_seen_ns = MAX(process->read_ns, process->changed_ns);
    set_threads(tracker, process, (int32_t)stat->threads - (stat->state == 'Z'));
    process->read_ns = clock_monotonic_ns();
    if (text_equal(process->comm, stat->comm))
        return;
    if (!tracker->has_task_events && !process->kernel_thread && has_become_privileged(process)) {
        process->changed_ns = process->read_ns;
        NOTIFY(tracker, detached, process, true);
    }
    change_name(tracker, process, stat->comm, last_seen_ns);
}

/* Whether /proc may have newer information about a listed process than the tracker has. */
static bool needs_rereading(const struct tracker *tracker, const struct tracked_process *process)
{
    return process->leader_exited ||
           (!tracker->has_task_events &&
            clock_monotonic_ns() < process->changed_ns + RECENT_CHANGE_MS * NS_PER_MS);
}

static void update_known(struct tracker *tracker, const int_vec *pids, bool all)
{
    tracker->scans++;
    VEC_EACH(pid, pids) {
        struct tracked_process *process = find(tracker, *pid);
        if (process)
            process->listed_in = tracker->scans;
    }
    int_vec gone = {0};
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&tracker->processes, &cursor));) {
        struct tracked_process *process = entry->value;
        struct proc_stat stat;
        if (!all && process->listed_in == tracker->scans && !needs_rereading(tracker, process))
            continue;
        process->gone = !is_alive(process, &stat);
        if (process->gone)
            VEC_PUSH(&gone, process->pid);
        else
            update(tracker, process, &stat);
    }
    remove_exited(tracker, &gone);
}

struct scanned_process {
    pid_t pid;
    struct proc_stat stat;
};

static int compare_start_times(const void *left, const void *right)
{
    const struct scanned_process *one = left, *other = right;
    if (one->stat.start_ticks != other->stat.start_ticks)
        return one->stat.start_ticks < other->stat.start_ticks ? -1 : 1;
    return (one->pid > other->pid) - (one->pid < other->pid);
}

static void add_unknown(struct tracker *tracker, const int_vec *pids)
{
    VEC(struct scanned_process) found = {0};
    VEC_EACH(pid, pids) {
        struct scanned_process next = {.pid = *pid};
        if (!find(tracker, *pid) && proc_read_stat(*pid, &next.stat) && !is_dead(&next.stat))
            VEC_PUSH(&found, next);
    }
    VEC_SORT(&found, compare_start_times);
    VEC_EACH(next, &found)
        add_scanned(tracker, next->pid, &next->stat);
    VEC_FREE(&found);
}

static void scan(struct tracker *tracker)
{
    int_vec pids = {0};
    file_list_numbers(&pids, "/proc");
    tracker_sync(tracker);
    bool all = tracker->needs_full_scan || tracker->scans % SCANS_PER_FULL_SCAN == 0;
    tracker->needs_full_scan = false;
    update_known(tracker, &pids, all);
    add_unknown(tracker, &pids);
    VEC_FREE(&pids);
    hotplug_check(&tracker->hotplug);
    loop_timer_start_within(tracker->scan_timer, on_scan_timer,
                            tracker->has_task_events ? SCAN_MS : QUICK_SCAN_MS);
    if (all || tracker->has_task_events)
        NOTIFY(tracker, scanned);
}

static void on_scan_timer(uv_timer_t *timer)
{
    scan(timer->data);
}

static void on_cpu_online(void *context, int cpu)
{
    struct tracker *tracker = context;
    if (tracker->has_task_events)
        sideband_reopen(tracker->sideband, cpu);
    NOTIFY(tracker, cpu_online, cpu);
    tracker->needs_full_scan = true;
    loop_timer_start_within(tracker->scan_timer, on_scan_timer, 0);
}

static struct tracker *create(uv_loop_t *loop)
{
    struct tracker *tracker = NEW(struct tracker);
    tracker->loop = loop;
    tracker->scan_timer = loop_timer_create(loop, tracker);
    tracker->exit_timer = loop_timer_create(loop, tracker);
    hotplug_init(&tracker->hotplug, loop, on_cpu_online, tracker);
    tracker->sideband = sideband_create(loop, &tracker->hotplug.online, -1, on_task_events, tracker);
    tracker->has_task_events = tracker->sideband != NULL;
    return tracker;
}

struct tracker *tracker_subscribe(uv_loop_t *loop, const struct tracker_listener *listener, void *context)
{
    if (!loop->data)
        loop->data = create(loop);
    struct tracker *tracker = loop->data;
    if (tracker->has_task_events && tracker->subscribers.count > 0)
        tracker_sync(tracker);
    else
        scan(tracker);
    VEC_PUSH(&tracker->subscribers, ((struct tracker_subscriber){listener, context}));
    return tracker;
}

void tracker_unsubscribe(struct tracker *tracker, const void *context)
{
    for (size_t i = tracker->subscribers.count; i > 0; i--)
        if (tracker->subscribers.items[i - 1].context == context)
            VEC_REMOVE(&tracker->subscribers, i - 1);
    if (tracker->subscribers.count > 0)
        return;
    tracker->loop->data = NULL;
    sideband_destroy(tracker->sideband);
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
    if (!tracker->sideband)
        tracker->sideband =
            sideband_create(tracker->loop, &tracker->hotplug.online, pid, on_task_events, tracker);
}
