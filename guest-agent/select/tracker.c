#include "select/tracker.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "perf/counter.h"
#include "select/handle.h"
#include "select/hotplug.h"
#include "select/sideband.h"

enum {
    SCAN_MS = 5000,
    /* Without notices. Such scans read the new and the young processes only; one in eight reads all. */
    QUICK_SCAN_MS = 250,
    QUICK_SCANS = 8,
    YOUNG_MS = 2000,
    /* A process that has given notice of its exit is looked at this often, for this long; then by the scan.
     */
    ENDING_MS = 5,
    ENDING_PATIENCE_MS = 500,
    /* How long after a process shows in /proc the notice of its fork may be stamped. */
    FORK_NOTICE_MS = 100,
};

struct subscriber {
    const struct tracker_listener *listener;
    void *context;
};

struct tracker {
    uv_loop_t *loop;
    VEC(struct subscriber) subscribers;
    struct map processes;
    int_vec ending; /* pids whose main thread has exited */
    struct sideband *sideband;
    struct hotplug hotplug;
    uv_timer_t *scan_timer, *ending_timer;
    unsigned scans;
};

#define TELL(tracker, event, ...)                                                                            \
    do {                                                                                                     \
        VEC_EACH(subscriber, &(tracker)->subscribers)                                                        \
            subscriber->listener->event(subscriber->context, ##__VA_ARGS__);                                 \
    } while (0)

static void on_scan_timer(uv_timer_t *timer);
static void on_ending_timer(uv_timer_t *timer);

static struct process *find(const struct tracker *tracker, pid_t pid)
{
    return map_get(&tracker->processes, (uint64_t)pid);
}

static void end(struct tracker *tracker, struct process *process)
{
    process->gone = true;
    TELL(tracker, ended, process);
    map_remove(&tracker->processes, (uint64_t)process->pid);
    free(process);
}

static void set_threads(struct tracker *tracker, struct process *process, int32_t threads)
{
    int32_t before = process->threads;
    process->threads = threads;
    if (threads != before)
        TELL(tracker, recounted, process, before);
}

static bool is_dead(const struct proc_stat *stat)
{
    return (stat->state == 'Z' || stat->state == 'X') && stat->threads <= 1;
}

static bool is_alive(struct process *process, struct proc_stat *stat)
{
    errno = 0;
    if (process_confirm(process, stat))
        return !is_dead(stat);
    if (errno != EMFILE && errno != ENFILE && errno != ENOMEM)
        return false;
    /* Nothing was learnt. */
    *stat = (struct proc_stat){.threads = (uint32_t)process->threads};
    TEXT_COPY(stat->comm, process->comm);
    return true;
}

static void add_found(struct tracker *tracker, pid_t pid, const struct proc_stat *stat)
{
    struct process *process = NEW(struct process);
    process->pid = pid;
    process->threads = (int32_t)stat->threads;
    process->kernel_thread = stat->kernel_thread;
    TEXT_COPY(process->comm, stat->comm);
    process_date(process, stat->start_ticks);
    process->changed_ns = process->born_ns;
    process->read_ns = process->stray_ns = clock_monotonic_ns();
    const struct process *parent = find(tracker, stat->parent);
    process->born_of_main_thread = parent && parent->threads == 1;
    map_put(&tracker->processes, (uint64_t)pid, process);
    TELL(tracker, started, process, parent);
}

static void note_new_process(struct tracker *tracker, const struct notice *notice)
{
    struct process *old = find(tracker, notice->pid);
    if (old && old->born_slack_ns && !old->leader_exited &&
        notice->time_ns < old->born_ns + old->born_slack_ns + FORK_NOTICE_MS * NS_PER_MS)
        return; /* a scan found it first */
    if (old)
        end(tracker, old);

    const struct process *parent = find(tracker, notice->maker_pid);
    struct proc_stat stat;
    if (!parent) {
        if (proc_read_stat(notice->pid, &stat) && !is_dead(&stat))
            add_found(tracker, notice->pid, &stat);
        return;
    }
    struct process *process = NEW(struct process);
    *process = (struct process){.pid = notice->pid,
                                .threads = 1,
                                .kernel_thread = parent->kernel_thread,
                                .born_ns = notice->time_ns,
                                .born_of_main_thread = notice->maker_tid == notice->maker_pid,
                                .stray_ns = parent->stray_ns,
                                .changed_ns = notice->time_ns,
                                .names = parent->names};
    TEXT_COPY(process->comm, parent->comm);
    map_put(&tracker->processes, (uint64_t)process->pid, process);
    TELL(tracker, started, process, parent);
}

static void change_name(struct tracker *tracker, struct process *process, const char *comm, uint64_t time_ns)
{
    TEXT_COPY(process->comm, comm);
    process->names.known = false;
    process->changed_ns = time_ns;
    TELL(tracker, changed, process);
}

/*
 * An exec that makes a process non-dumpable, as a setuid one does, drops its events with a notice of exit.
 * An exec by another thread than the main one also follows the main thread's exit, and keeps its events.
 */
static void note_exec(struct tracker *tracker, struct process *process, const struct notice *notice)
{
    bool after_exit = process->leader_exited, no_thread_left = process->threads <= 0;
    process->leader_exited = process->kernel_thread = false;
    process->changed_ns = notice->time_ns;
    if (notice->time_ns > process->read_ns)
        set_threads(tracker, process, 1);
    if (after_exit)
        TELL(tracker, detached, process, no_thread_left);
    change_name(tracker, process, notice->comm, notice->time_ns);
}

static void note(void *context, const struct notice *notice)
{
    struct tracker *tracker = context;
    if (notice->kind == NOTICE_LOST) {
        TELL(tracker, overrun);
        handle_fire_within(tracker->scan_timer, on_scan_timer, ENDING_MS);
        return;
    }
    bool main_thread = notice->pid == notice->tid;
    if (notice->kind == NOTICE_FORK && main_thread) {
        note_new_process(tracker, notice);
        return;
    }
    struct process *process = find(tracker, notice->pid);
    if (!process)
        return;
    int32_t threads = process->threads;
    if (notice->time_ns > process->read_ns)
        threads += (notice->kind == NOTICE_FORK) - (notice->kind == NOTICE_EXIT);
    /* A count from /proc can be out by the threads that came or went as it was read. */
    if (!process->leader_exited && !(notice->kind == NOTICE_EXIT && main_thread))
        threads = MAX(threads, 1);
    set_threads(tracker, process, threads);
    if (notice->kind == NOTICE_EXEC) {
        note_exec(tracker, process, notice);
    } else if (notice->kind == NOTICE_RENAME && main_thread) {
        change_name(tracker, process, notice->comm, notice->time_ns);
    } else if (notice->kind == NOTICE_EXIT && (main_thread || process->leader_exited)) {
        if (!process->leader_exited || process->threads <= 0)
            VEC_PUSH(&tracker->ending, process->pid);
        process->leader_exited = true;
        process->changed_ns = notice->time_ns;
    }
}

static void take_notices(struct tracker *tracker)
{
    if (tracker->sideband)
        sideband_take(tracker->sideband, note);
}

/* Ends those that were seen to be gone, after their last notices: the children that they made need them. */
static void bury(struct tracker *tracker, int_vec *pids)
{
    if (pids->count > 0)
        take_notices(tracker);
    VEC_EACH(pid, pids) {
        struct process *process = find(tracker, *pid);
        if (process && process->gone)
            end(tracker, process);
    }
    VEC_FREE(pids);
    if (tracker->ending.count > 0)
        handle_fire_within(tracker->ending_timer, on_ending_timer, ENDING_MS);
}

static void check_ending(struct tracker *tracker)
{
    int_vec gone = {0};
    size_t kept = 0;
    VEC_EACH(pid, &tracker->ending) {
        struct process *process = find(tracker, *pid);
        struct proc_stat stat;
        if (!process || !process->leader_exited)
            continue;
        process->gone = !is_alive(process, &stat);
        if (process->gone)
            VEC_PUSH(&gone, *pid);
        else if (clock_monotonic_ns() < process->changed_ns + ENDING_PATIENCE_MS * NS_PER_MS)
            tracker->ending.items[kept++] = *pid;
    }
    tracker->ending.count = kept;
    bury(tracker, &gone);
}

static void on_ending_timer(uv_timer_t *timer)
{
    tracker_sync(timer->data);
}

static void on_notices(void *context)
{
    struct tracker *tracker = context;
    take_notices(tracker);
    /* At the moment of its notice a process has not ended yet, so looking at once would be wasted. */
    if (tracker->ending.count > 0)
        handle_fire_within(tracker->ending_timer, on_ending_timer, ENDING_MS);
}

void tracker_sync(struct tracker *tracker)
{
    take_notices(tracker);
    check_ending(tracker);
}

/* Without notices, the one trace that a setuid exec leaves is that the process may no longer be counted. */
static bool has_become_privileged(const struct process *process)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1, .disabled = 1};
    int fd = perf_open(&attr, process->pid, -1, -1, 0);
    if (fd >= 0)
        close(fd);
    return fd < 0 && perf_status_of_errno(errno) == EVENT_DENIED;
}

static void update(struct tracker *tracker, struct process *process, const struct proc_stat *stat)
{
    uint64_t last_seen_ns = MAX(process->read_ns, process->changed_ns);
    set_threads(tracker, process, (int32_t)stat->threads - (stat->state == 'Z'));
    process->read_ns = clock_monotonic_ns();
    if (text_equal(process->comm, stat->comm))
        return;
    if (!tracker->sideband && has_become_privileged(process)) {
        process->changed_ns = process->read_ns;
        TELL(tracker, detached, process, true);
    }
    change_name(tracker, process, stat->comm, last_seen_ns);
}

static void review_known(struct tracker *tracker, bool all)
{
    int_vec gone = {0};
    uint64_t now = clock_monotonic_ns();
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&tracker->processes, &cursor));) {
        struct process *process = entry->value;
        struct proc_stat stat;
        if (!all && now > process->changed_ns + YOUNG_MS * NS_PER_MS && process_cpu_ns(process) != UNMEASURED)
            continue;
        process->gone = !is_alive(process, &stat);
        if (process->gone)
            VEC_PUSH(&gone, process->pid);
        else
            update(tracker, process, &stat);
    }
    bury(tracker, &gone);
}

struct found {
    pid_t pid;
    struct proc_stat stat;
};

static int compare_births(const void *left, const void *right)
{
    const struct found *one = left, *other = right;
    if (one->stat.start_ticks != other->stat.start_ticks)
        return one->stat.start_ticks < other->stat.start_ticks ? -1 : 1;
    return (one->pid > other->pid) - (one->pid < other->pid);
}

static void find_unknown(struct tracker *tracker)
{
    int_vec pids = {0};
    VEC(struct found) found = {0};
    file_list_numbers(&pids, "/proc");
    take_notices(tracker);
    VEC_EACH(pid, &pids) {
        struct found next = {.pid = *pid};
        if (!find(tracker, *pid) && proc_read_stat(*pid, &next.stat) && !is_dead(&next.stat))
            VEC_PUSH(&found, next);
    }
    VEC_SORT(&found, compare_births);
    VEC_EACH(next, &found)
        add_found(tracker, next->pid, &next->stat);
    VEC_FREE(&found);
    VEC_FREE(&pids);
}

static void scan(struct tracker *tracker, bool all)
{
    tracker_sync(tracker);
    review_known(tracker, all);
    find_unknown(tracker);
    hotplug_check(&tracker->hotplug);
    handle_fire_within(tracker->scan_timer, on_scan_timer, tracker->sideband ? SCAN_MS : QUICK_SCAN_MS);
}

static void on_scan_timer(uv_timer_t *timer)
{
    struct tracker *tracker = timer->data;
    bool all = tracker->sideband || ++tracker->scans % QUICK_SCANS == 0;
    scan(tracker, all);
    if (all)
        TELL(tracker, scanned);
}

static void on_cpu_online(void *context, int cpu)
{
    struct tracker *tracker = context;
    if (tracker->sideband)
        sideband_reopen(tracker->sideband, cpu);
    TELL(tracker, cpu_online, cpu);
    handle_fire_within(tracker->scan_timer, on_scan_timer, 0);
}

static struct tracker *create(uv_loop_t *loop)
{
    struct tracker *tracker = NEW(struct tracker);
    tracker->loop = loop;
    tracker->scan_timer = handle_create_timer(loop, tracker);
    tracker->ending_timer = handle_create_timer(loop, tracker);
    hotplug_init(&tracker->hotplug, loop, on_cpu_online, tracker);
    tracker->sideband = sideband_create(loop, &tracker->hotplug.online, on_notices, tracker);
    return tracker;
}

struct tracker *tracker_subscribe(uv_loop_t *loop, const struct tracker_listener *listener, void *context)
{
    if (!loop->data)
        loop->data = create(loop);
    struct tracker *tracker = loop->data;
    if (tracker->sideband && tracker->subscribers.count > 0)
        tracker_sync(tracker);
    else
        scan(tracker, true);
    VEC_PUSH(&tracker->subscribers, ((struct subscriber){listener, context}));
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
    handle_destroy(tracker->scan_timer);
    handle_destroy(tracker->ending_timer);
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&tracker->processes, &cursor));)
        free(entry->value);
    map_deinit(&tracker->processes);
    VEC_FREE(&tracker->ending);
    VEC_FREE(&tracker->subscribers);
    free(tracker);
}

const struct map *tracker_processes(const struct tracker *tracker)
{
    return &tracker->processes;
}

bool tracker_is_prompt(const struct tracker *tracker)
{
    return tracker->sideband != NULL;
}
