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
    QUICK_SCAN_MS = 250, /* without notices */
    /* The others read only the processes that have come, gone or, without notices, are young. */
    SCANS_PER_FULL_ONE = 12,
    YOUNG_MS = 2000,
    /* A process that has given notice of its exit is looked at this often, for this long; then by the scan.
     */
    ENDING_MS = 20,
    ENDING_PATIENCE_MS = 500,
    /* How long after a process shows in /proc the notice of its fork may be stamped. */
    FORK_NOTICE_MS = 100,
    /* A notice of exit this soon after an exec is likely to be a detachment. */
    DETACH_US = 100,
};

struct subscriber {
    const struct tracker_listener *listener;
    void *context;
};

struct tracker {
    uv_loop_t *loop;
    VEC(struct subscriber) subscribers;
    struct map processes;
    int_vec ending;            /* pids whose main thread has exited */
    struct sideband *sideband; /* or NULL */
    bool prompt;               /* it tells of every process */
    struct hotplug hotplug;
    uv_timer_t *scan_timer, *ending_timer;
    unsigned scans;
    bool in_doubt; /* notices were lost */
    bool look_at_once;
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
    *stat = (struct proc_stat){.threads = (uint32_t)process->threads, .exiting = process->leader_exited};
    TEXT_COPY(stat->comm, process->comm);
    return true;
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

static void add_found(struct tracker *tracker, pid_t pid, const struct proc_stat *stat)
{
    struct process *process = NEW(struct process);
    process->pid = pid;
    process->threads = (int32_t)stat->threads - (stat->state == 'Z');
    process->kernel_thread = stat->kernel_thread;
    TEXT_COPY(process->comm, stat->comm);
    process_date(process, stat->start_ticks);
    process->changed_ns = process->born_ns;
    process->read_ns = process->stray_ns = clock_monotonic_ns();
    const struct process *parent = find(tracker, stat->parent);
    process->born_of_main_thread = parent && parent->threads == 1;
    map_put(&tracker->processes, (uint64_t)pid, process);
    TELL(tracker, started, process, parent);
    if (!tracker->prompt && tracker->subscribers.count > 0 && !process->kernel_thread &&
        has_become_privileged(process)) {
        process->changed_ns = process->read_ns;
        TELL(tracker, detached, process, true);
    }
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
 * Its main thread lives after a notice of its exit. Either an exec has made it non-dumpable, as a setuid one
 * does, and the kernel has dropped its events; or another thread has called exec and taken its place.
 */
static void revive(struct tracker *tracker, struct process *process)
{
    bool no_thread_left = process->threads <= 0;
    process->leader_exited = false;
    set_threads(tracker, process, MAX(process->threads, 1));
    TELL(tracker, detached, process, no_thread_left);
}

static void note_exit(struct tracker *tracker, struct process *process, const struct notice *notice)
{
    if (!process->leader_exited || process->threads <= 0)
        VEC_PUSH(&tracker->ending, process->pid);
    bool follows_exec = notice->time_ns - process->exec_ns < DETACH_US * 1000;
    tracker->look_at_once |= follows_exec;
    process->leader_exited = true;
    process->changed_ns = notice->time_ns;
    /* Inherited notices are dropped with the counters, so no later one will tell that it lived on. */
    if (follows_exec && !tracker->prompt)
        revive(tracker, process);
}

static void count_threads(struct tracker *tracker, struct process *process, const struct notice *notice)
{
    int32_t threads = process->threads + (notice->kind == NOTICE_FORK) - (notice->kind == NOTICE_EXIT);
    bool leader_lives =
        !process->leader_exited && !(notice->kind == NOTICE_EXIT && notice->tid == notice->pid);
    /* A count from /proc can be out by the threads that came or went as it was read. */
    if (notice->time_ns > process->read_ns)
        set_threads(tracker, process, notice->kind == NOTICE_EXEC ? 1 : MAX(threads, leader_lives));
}

static void note(void *context, const struct notice *notice)
{
    struct tracker *tracker = context;
    if (notice->kind == NOTICE_LOST) {
        TELL(tracker, overrun);
        tracker->in_doubt = true;
        loop_timer_start_within(tracker->scan_timer, on_scan_timer, ENDING_MS);
        return;
    }
    struct process *actor = find(tracker, notice->kind == NOTICE_FORK ? notice->maker_tid : notice->tid);
    if (actor && actor->leader_exited && notice->kind != NOTICE_RENAME)
        revive(tracker, actor);

    bool main_thread = notice->pid == notice->tid;
    if (notice->kind == NOTICE_FORK && main_thread) {
        note_new_process(tracker, notice);
        return;
    }
    struct process *process = find(tracker, notice->pid);
    if (!process)
        return;
    count_threads(tracker, process, notice);
    if (notice->kind == NOTICE_EXEC) {
        process->kernel_thread = false;
        process->exec_ns = notice->time_ns;
    }
    if ((notice->kind == NOTICE_EXEC || notice->kind == NOTICE_RENAME) && main_thread)
        change_name(tracker, process, notice->comm, notice->time_ns);
    else if (notice->kind == NOTICE_EXIT && (main_thread || process->leader_exited))
        note_exit(tracker, process, notice);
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
        loop_timer_start_within(tracker->ending_timer, on_ending_timer, ENDING_MS);
}

static void check_ending(struct tracker *tracker)
{
    int_vec gone = {0};
    size_t kept = 0;
    tracker->look_at_once = false;
    VEC_EACH(pid, &tracker->ending) {
        struct process *process = find(tracker, *pid);
        struct proc_stat stat;
        if (!process || !process->leader_exited)
            continue;
        process->gone = !is_alive(process, &stat);
        if (process->gone)
            VEC_PUSH(&gone, *pid);
        else if (!stat.exiting)
            revive(tracker, process);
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
    bool nearly_due = uv_is_active((uv_handle_t *)tracker->ending_timer) &&
                      uv_timer_get_due_in(tracker->ending_timer) < ENDING_MS / 2;
    if (tracker->look_at_once || nearly_due) {
        uv_timer_stop(tracker->ending_timer);
        check_ending(tracker);
    }
    if (tracker->ending.count > 0)
        loop_timer_start_within(tracker->ending_timer, on_ending_timer, ENDING_MS);
}

void tracker_sync(struct tracker *tracker)
{
    take_notices(tracker);
    check_ending(tracker);
}

static void update(struct tracker *tracker, struct process *process, const struct proc_stat *stat)
{
    /* The notice of its exit may have been followed by a lost one. */
    if (process->leader_exited && !stat->exiting)
        revive(tracker, process);
    uint64_t last_seen_ns = MAX(process->read_ns, process->changed_ns);
    set_threads(tracker, process, (int32_t)stat->threads - (stat->state == 'Z'));
    process->read_ns = clock_monotonic_ns();
    if (text_equal(process->comm, stat->comm))
        return;
    if (!tracker->prompt && !process->kernel_thread && has_become_privileged(process)) {
        process->changed_ns = process->read_ns;
        TELL(tracker, detached, process, true);
    }
    change_name(tracker, process, stat->comm, last_seen_ns);
}

/* Whether /proc may know more of a process that it lists than the tracker does. */
static bool is_unsettled(const struct tracker *tracker, const struct process *process)
{
    return process->leader_exited ||
           (!tracker->prompt && clock_monotonic_ns() < process->changed_ns + YOUNG_MS * NS_PER_MS);
}

static void review_known(struct tracker *tracker, const int_vec *pids, bool all)
{
    tracker->scans++;
    VEC_EACH(pid, pids) {
        struct process *process = find(tracker, *pid);
        if (process)
            process->listed_in = tracker->scans;
    }
    int_vec gone = {0};
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&tracker->processes, &cursor));) {
        struct process *process = entry->value;
        struct proc_stat stat;
        if (!all && process->listed_in == tracker->scans && !is_unsettled(tracker, process))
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

static void find_unknown(struct tracker *tracker, const int_vec *pids)
{
    VEC(struct found) found = {0};
    VEC_EACH(pid, pids) {
        struct found next = {.pid = *pid};
        if (!find(tracker, *pid) && proc_read_stat(*pid, &next.stat) && !is_dead(&next.stat))
            VEC_PUSH(&found, next);
    }
    VEC_SORT(&found, compare_births);
    VEC_EACH(next, &found)
        add_found(tracker, next->pid, &next->stat);
    VEC_FREE(&found);
}

static void scan(struct tracker *tracker)
{
    int_vec pids = {0};
    file_list_numbers(&pids, "/proc");
    tracker_sync(tracker);
    bool all = tracker->in_doubt || tracker->scans % SCANS_PER_FULL_ONE == 0;
    tracker->in_doubt = false;
    review_known(tracker, &pids, all);
    find_unknown(tracker, &pids);
    VEC_FREE(&pids);
    hotplug_check(&tracker->hotplug);
    loop_timer_start_within(tracker->scan_timer, on_scan_timer, tracker->prompt ? SCAN_MS : QUICK_SCAN_MS);
    if (all || tracker->prompt)
        TELL(tracker, scanned);
}

static void on_scan_timer(uv_timer_t *timer)
{
    scan(timer->data);
}

static void on_cpu_online(void *context, int cpu)
{
    struct tracker *tracker = context;
    if (tracker->prompt)
        sideband_reopen(tracker->sideband, cpu);
    TELL(tracker, cpu_online, cpu);
    tracker->in_doubt = true;
    loop_timer_start_within(tracker->scan_timer, on_scan_timer, 0);
}

static struct tracker *create(uv_loop_t *loop)
{
    struct tracker *tracker = NEW(struct tracker);
    tracker->loop = loop;
    tracker->scan_timer = loop_timer_create(loop, tracker);
    tracker->ending_timer = loop_timer_create(loop, tracker);
    hotplug_init(&tracker->hotplug, loop, on_cpu_online, tracker);
    tracker->sideband = sideband_create(loop, &tracker->hotplug.online, -1, on_notices, tracker);
    tracker->prompt = tracker->sideband != NULL;
    return tracker;
}

struct tracker *tracker_subscribe(uv_loop_t *loop, const struct tracker_listener *listener, void *context)
{
    if (!loop->data)
        loop->data = create(loop);
    struct tracker *tracker = loop->data;
    if (tracker->prompt && tracker->subscribers.count > 0)
        tracker_sync(tracker);
    else
        scan(tracker);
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
    loop_handle_destroy(tracker->scan_timer);
    loop_handle_destroy(tracker->ending_timer);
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
    return tracker->prompt;
}

void tracker_follow(struct tracker *tracker, pid_t pid)
{
    if (!tracker->sideband)
        tracker->sideband =
            sideband_create(tracker->loop, &tracker->hotplug.online, pid, on_notices, tracker);
}
