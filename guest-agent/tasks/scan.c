/* Checks a tracker's processes against /proc. */
#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/loop.h"
#include "perf/counter.h"
#include "tasks/tracker_state.h"

enum {
    SCAN_MS = 5000,
    QUICK_SCAN_MS = 250, /* without task events */
    /* The other scans read only processes that are new or gone, or, without task events, changed recently. */
    SCANS_PER_FULL_SCAN = 12,
    RECENT_CHANGE_MS = 2000,
    UNKNOWN_ANCESTORS_MAX = 64,
};

static bool is_dead(const struct proc_stat *stat)
{
    return (stat->state == 'Z' || stat->state == 'X') && stat->threads <= 1;
}

bool scan_is_alive(struct tracked_process *process, struct proc_stat *stat)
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
    process->reader = tracker->command_lines;
    process->parent_pid = stat->parent;
    process->threads = (int32_t)stat->threads - (stat->state == 'Z');
    process->kernel_thread = stat->kernel_thread;
    TEXT_COPY(process->comm, stat->comm);
    process_set_start_time(process, stat->start_ticks);
    process->changed_ns = process->start_ns;
    process->read_ns = process->unknown_origin_ns = clock_monotonic_ns();
    const struct tracked_process *parent = tracker_find(tracker, stat->parent);
    process->forked_by_main_thread = parent && parent->threads == 1;
    map_put(&tracker->processes, (uint64_t)pid, process);
    TRACKER_NOTIFY(tracker, started, process, parent);
    if (!tracker->has_task_events && tracker->scans > 1 && !process->kernel_thread &&
        has_become_privileged(process)) {
        process->changed_ns = process->read_ns;
        TRACKER_NOTIFY(tracker, detached, process, true);
    }
}

static void update(struct tracker *tracker, struct tracked_process *process, const struct proc_stat *stat)
{
    /* An event after its exit record may have been lost. */
    if (process->leader_exited && !stat->exiting)
        tracker_cancel_exit(tracker, process);
    uint64_t last_seen_ns = MAX(process->read_ns, process->changed_ns);
    tracker_set_threads(tracker, process, (int32_t)stat->threads - (stat->state == 'Z'));
    process->read_ns = clock_monotonic_ns();
    /* A name can also differ because its event has not been handled yet, or because it is a kernel worker's.
     */
    bool may_have_missed = !tracker->has_task_events || tracker->lost_events;
    if (!may_have_missed || text_equal(process->comm, stat->comm))
        return;
    if (!tracker->has_task_events && !process->kernel_thread && has_become_privileged(process)) {
        process->changed_ns = process->read_ns;
        TRACKER_NOTIFY(tracker, detached, process, true);
    }
    tracker_change_name(tracker, process, stat->comm, last_seen_ns, true);
}

/* Whether /proc may have newer information about a listed process than the tracker has. */
static bool needs_rereading(const struct tracker *tracker, const struct tracked_process *process)
{
    return process->leader_exited ||
           (!tracker->has_task_events &&
            clock_monotonic_ns() < process->changed_ns + RECENT_CHANGE_MS * NS_PER_MS);
}

/* Parents come first, so that a child can follow its parent into a target. */
static void add_with_ancestors(struct tracker *tracker, pid_t pid, int depth)
{
    struct proc_stat stat;
    /* Its exit may have been reported already. */
    if (!proc_read_stat(pid, &stat) || is_dead(&stat) || (stat.exiting && stat.threads <= 1))
        return;
    if (stat.parent > 0 && !tracker_find(tracker, stat.parent) && depth < UNKNOWN_ANCESTORS_MAX)
        add_with_ancestors(tracker, stat.parent, depth + 1);
    if (!tracker_find(tracker, pid))
        add_scanned(tracker, pid, &stat);
}

void scan_add(struct tracker *tracker, pid_t pid)
{
    add_with_ancestors(tracker, pid, 0);
}

static void look_at(struct tracker *tracker, pid_t pid, int_vec *gone)
{
    struct tracked_process *process = tracker_find(tracker, pid);
    struct proc_stat stat;
    if (!process) {
        scan_add(tracker, pid);
    } else if (tracker->is_full_scan || process->listed_in != tracker->scans ||
               needs_rereading(tracker, process)) {
        process->gone = !scan_is_alive(process, &stat);
        if (process->gone)
            VEC_PUSH(gone, pid);
        else
            update(tracker, process, &stat);
    }
}

static void on_slice(uv_idle_t *idle)
{
    struct tracker *tracker = idle->data;
    uint64_t deadline_ns = clock_monotonic_ns() + TASKS_SLICE_NS;
    int_vec gone = {0};
    tracker_sync(tracker);
    for (size_t done = 0; tracker->unscanned.count > 0 && (done == 0 || clock_monotonic_ns() < deadline_ns);
         done++)
        look_at(tracker, tracker->unscanned.items[--tracker->unscanned.count], &gone);
    tracker_remove_exited(tracker, &gone);
    if (tracker->unscanned.count > 0)
        return;
    uv_idle_stop(idle);
    VEC_FREE(&tracker->unscanned);
    hotplug_check(&tracker->hotplug);
    scan_within(tracker, tracker->needs_full_scan ? 0 : tracker->has_task_events ? SCAN_MS : QUICK_SCAN_MS);
    TRACKER_NOTIFY(tracker, scanned, tracker->is_full_scan || tracker->has_task_events);
}

void scan_start(struct tracker *tracker)
{
    if (tracker_is_scanning(tracker))
        return;
    int_vec listed = {0};
    file_list_numbers(&listed, "/proc");
    tracker->is_full_scan = tracker->needs_full_scan || tracker->scans % SCANS_PER_FULL_SCAN == 0;
    tracker->lost_events = tracker->needs_full_scan;
    tracker->needs_full_scan = false;
    tracker->scans++;
    for (size_t i = listed.count; i > 0; i--) {
        struct tracked_process *process = tracker_find(tracker, listed.items[i - 1]);
        if (process)
            process->listed_in = tracker->scans;
        VEC_PUSH(&tracker->unscanned, listed.items[i - 1]);
    }
    VEC_FREE(&listed);
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&tracker->processes, &cursor));)
        if (((const struct tracked_process *)entry->value)->listed_in != tracker->scans)
            VEC_PUSH(&tracker->unscanned, (int)entry->key);
    uv_idle_start(tracker->scan_slices, on_slice);
}

static void on_timer(uv_timer_t *timer)
{
    scan_start(timer->data);
}

void scan_within(struct tracker *tracker, uint64_t ms)
{
    loop_timer_start_within(tracker->scan_timer, on_timer, ms);
}

bool tracker_is_scanning(const struct tracker *tracker)
{
    return uv_is_active((const uv_handle_t *)tracker->scan_slices);
}
