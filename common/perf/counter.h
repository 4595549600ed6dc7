/* Opening and reading perf events. This is the one caller of perf_event_open. */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "model/reading.h"

/* The read_format that perf_read expects; perf_read_group expects PERF_FORMAT_GROUP as well. */
#define PERF_READ_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

enum {
    PERF_GROUP_MAX = WATCH_EVENTS_MAX + 1
};

/* What one descriptor has counted since it was opened. */
struct perf_value {
    uint64_t raw, enabled_ns, running_ns;
};

/* Returns a close-on-exec descriptor, or -1 with errno set. It fills in the attribute's size. */
int perf_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd, unsigned long flags);

/*
 * The event's status for an errno of perf_open: denied, not supported, or, if resources ran out or the task
 * has exited, not counted.
 */
enum event_status perf_status_of_errno(int code);
/* Returns a static description of such an errno. */
const char *perf_explain_errno(int code);

/* Both return -1 with errno set on failure. Reading an inherited group may fail temporarily with ECHILD. */
int perf_read(int fd, struct perf_value *value);
/* Fills one value for each of the group's `count` members, the leader's first. */
int perf_read_group(int leader_fd, struct perf_value *values, size_t count);

/*
 * Adds the counts between `*last` and `now` to `total`, scaled by that span's own enabled and running times,
 * and advances `*last`. A field that decreased adds nothing, and is not counted twice when it recovers.
 */
void perf_fold(struct reading *total, struct perf_value *last, struct perf_value now);

/*
 * Combines a task's values of an event that is open on several core PMUs, each of which runs only on its own
 * CPUs.
 */
struct perf_value perf_value_join(struct perf_value one, struct perf_value other);
