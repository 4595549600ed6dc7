/* The state of a tracker, which tracker.c keeps from task events and scan.c from /proc. Private to tasks/.
 */
#pragma once

#include "tasks/hotplug.h"
#include "tasks/sideband.h"
#include "tasks/tracker.h"

/* Work over all processes is done in slices of this length, so that the loop keeps answering. */
#define TASKS_SLICE_NS (4 * NS_PER_MS)

struct tracker_subscriber {
    const struct tracker_listener *listener;
    void *context;
    bool needs_threads;
};

struct tracker {
    uv_loop_t *loop;
    VEC(struct tracker_subscriber) subscribers;
    struct map processes;
    struct proc_reader *command_lines;
    int_vec exiting;           /* pids whose main thread has exited */
    struct task_source source; /* all zeroes if it reads perf's records */
    struct sideband *sideband; /* or NULL */
    uint64_t switched_ns;      /* earlier events have come from the other of those two */
    bool has_task_events;      /* for every process */
    struct hotplug hotplug;
    uv_timer_t *scan_timer, *exit_timer;
    bool check_exits_now;

    uv_idle_t *scan_slices;
    int_vec unscanned; /* the pids that the present scan has yet to look at, the next one last */
    unsigned scans;
    bool needs_full_scan;           /* task events may have been lost */
    bool is_full_scan, lost_events; /* of the present scan */
};

#define TRACKER_NOTIFY(tracker, event, ...)                                                                  \
    do {                                                                                                     \
        VEC_EACH(subscriber, &(tracker)->subscribers)                                                        \
            subscriber->listener->event(subscriber->context, ##__VA_ARGS__);                                 \
    } while (0)

static inline struct tracked_process *tracker_find(const struct tracker *tracker, pid_t pid)
{
    return map_get(&tracker->processes, (uint64_t)pid);
}

/* In tracker.c. */
void tracker_set_threads(struct tracker *tracker, struct tracked_process *process, int32_t threads);
void tracker_change_name(struct tracker *tracker, struct tracked_process *process, const char *comm,
                         uint64_t time_ns, bool is_exec);
void tracker_cancel_exit(struct tracker *tracker, struct tracked_process *process);
void tracker_remove_exited(struct tracker *tracker, int_vec *pids);

/* In scan.c. */
void scan_start(struct tracker *tracker);
void scan_within(struct tracker *tracker, uint64_t ms);
/* Starts to track the process as /proc shows it, if it is alive. */
void scan_add(struct tracker *tracker, pid_t pid);
bool scan_is_alive(struct tracked_process *process, struct proc_stat *stat);
