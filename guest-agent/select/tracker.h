/*
 * Every process of this machine, kept up by the kernel's notices, with a slow scan of /proc as the truth.
 * One tracker serves a whole loop, in whose `data` it lives, and it exists only while someone listens.
 */
#pragma once

#include <uv.h>

#include "base/map.h"
#include "select/process.h"

struct tracker;

/* None may call back into the tracker, but to look at its processes. */
struct tracker_listener {
    /* `parent` is NULL if it is not known. */
    void (*started)(void *context, struct process *process, const struct process *parent);
    /* By an exec or a renaming. */
    void (*changed)(void *context, struct process *process);
    /* Its number of threads is new. */
    void (*recounted)(void *context, const struct process *process, int32_t before);
    void (*detached)(void *context, struct process *process, bool surely);
    void (*ended)(void *context, struct process *process);
    /* After a scan, which is the time to look at what the kernel gives no notice of. */
    void (*scanned)(void *context);
    void (*cpu_online)(void *context, int cpu);
    void (*overrun)(void *context);
};

/* The listener hears of what happens from now on, until the same context unsubscribes. */
struct tracker *tracker_subscribe(uv_loop_t *loop, const struct tracker_listener *listener, void *context);
void tracker_unsubscribe(struct tracker *tracker, const void *context);

/* Where it is not prompt, it can still get notices of one family: this single-threaded process's. */
void tracker_follow(struct tracker *tracker, pid_t pid);

/* Takes in the notices that wait. */
void tracker_sync(struct tracker *tracker);
/* From pids to `struct process`. */
const struct map *tracker_processes(const struct tracker *tracker);
/* Whether it gets the kernel's notices, which takes the right to count CPU-wide. */
bool tracker_is_prompt(const struct tracker *tracker);
