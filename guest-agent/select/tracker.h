/*
 * Tracks all processes on this machine from task events, and corrects itself with an infrequent scan of
 * /proc. There is one tracker per loop, stored in the loop's `data`, and it exists only while it has
 * subscribers.
 */
#pragma once

#include <uv.h>

#include "base/map.h"
#include "select/process.h"

struct tracker;

/* Callbacks must not call into the tracker, except to look at its processes. */
struct tracker_listener {
    /* `parent` is NULL if it is not known. */
    void (*started)(void *context, struct tracked_process *process, const struct tracked_process *parent);
    /* After an exec or a comm change. */
    void (*changed)(void *context, struct tracked_process *process);
    /* Its number of threads has changed. */
    void (*threads_changed)(void *context, const struct tracked_process *process, int32_t before);
    void (*detached)(void *context, struct tracked_process *process, bool certain);
    void (*exited)(void *context, struct tracked_process *process);
    /* Called after a scan. Use it to check for changes that cause no task event. */
    void (*scanned)(void *context);
    void (*cpu_online)(void *context, int cpu);
    void (*overrun)(void *context);
};

/* The listener is called for everything from now until the same context unsubscribes. */
struct tracker *tracker_subscribe(uv_loop_t *loop, const struct tracker_listener *listener, void *context);
void tracker_unsubscribe(struct tracker *tracker, const void *context);

/* Without system-wide task events, requests them for this single-threaded process and its descendants. */
void tracker_follow(struct tracker *tracker, pid_t pid);

/* Processes pending task events. */
void tracker_sync(struct tracker *tracker);
/* Maps each pid to its `struct tracked_process`. */
const struct map *tracker_processes(const struct tracker *tracker);
/* Whether it gets system-wide task events, which needs the privilege to open CPU-wide events. */
bool tracker_has_task_events(const struct tracker *tracker);
