/*
 * Tracks all processes on this machine from task events, and corrects itself with an infrequent scan of
 * /proc. There is one, in the loop's `data`, and it exists only while it has subscribers or a source. Without
 * a source it reads perf's records.
 */
#pragma once

#include <uv.h>

#include "base/map.h"
#include "tasks/process.h"

struct tracker;

/* Callbacks must not call into the tracker, except to look at its processes. */
struct tracker_listener {
    /* `parent` is NULL if it is not known. */
    void (*started)(void *context, struct tracked_process *process, const struct tracked_process *parent);
    /* Before an exec replaces its program. */
    void (*ending)(void *context, struct tracked_process *process);
    /* One of its threads has started, changed its name or exited. */
    void (*thread)(void *context, struct tracked_process *process, const struct task_event *event);
    /* After an exec, a comm change or a move to another cgroup. */
    void (*changed)(void *context, struct tracked_process *process);
    /* Its command line has been read, and is at hand during this call. */
    void (*arguments_read)(void *context, struct tracked_process *process);
    /* The answer to some listener's tracker_await_reads. */
    void (*all_read)(void *context, uint64_t tag);
    /* Its number of threads has changed. */
    void (*threads_changed)(void *context, const struct tracked_process *process, int32_t before);
    void (*detached)(void *context, struct tracked_process *process, bool certain);
    void (*exited)(void *context, struct tracked_process *process);
    /* Called after a scan. After a thorough one, check for changes that cause no task event. */
    void (*scanned)(void *context, bool is_thorough);
    void (*cpu_online)(void *context, int cpu);
    void (*overrun)(void *context);
};

/* Where a tracker gets its events from, in place of perf's records. */
struct task_source {
    void (*read)(void *context); /* calls tracker_handle for each pending event */
    void (*cpu_online)(void *context, int cpu);
    /* Whether it has to report that threads start, and to report their exits without delay. */
    void (*report_threads)(void *context, bool wanted);
    void *context;
};

/* There can be one at a time. It is read once more when it is removed. */
struct tracker *tracker_add_source(uv_loop_t *loop, const struct task_source *source);
void tracker_remove_source(struct tracker *tracker);
void tracker_handle(struct tracker *tracker, const struct task_event *event);
/* For a source that has counted a process's threads. */
void tracker_note_threads(struct tracker *tracker, pid_t pid, int32_t threads);

/* The listener is called for everything from now until the same context unsubscribes. */
struct tracker *tracker_subscribe(uv_loop_t *loop, bool needs_threads,
                                  const struct tracker_listener *listener, void *context);
/* While this is true, some processes are not known yet. The listener's `scanned` is called when that ends. */
bool tracker_is_scanning(const struct tracker *tracker);
/* Returns the tag for `all_read`, which comes when the command lines that were asked for so far are read. */
uint64_t tracker_await_reads(struct tracker *tracker);
void tracker_unsubscribe(struct tracker *tracker, const void *context);

/* Without system-wide task events, requests them for this single-threaded process and its descendants. */
void tracker_follow(struct tracker *tracker, pid_t pid);

/* Processes pending task events. */
void tracker_sync(struct tracker *tracker);
/* Maps each pid to its `struct tracked_process`. */
const struct map *tracker_processes(const struct tracker *tracker);
/* Whether it gets system-wide task events, which needs the privilege to open CPU-wide events. */
bool tracker_has_task_events(const struct tracker *tracker);
