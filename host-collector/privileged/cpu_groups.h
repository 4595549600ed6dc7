/* Opens the counters of the host events, in groups, on every CPU. */
#pragma once

#include "privsep/host_events_reply.h"
#include "privsep/plan.h"

struct cpu_group {
    size_t members;
    bool has_clock;
    int_vec fds; /* GROUP_COUNTERS for each CPU, in the order of the list; -1 where there is none */
};

typedef VEC(struct cpu_group) cpu_group_vec;

/*
 * The attributes of the counters of one host event, and their number. Of two, the first counts both modes and
 * the second counts guest mode. A single one counts host mode.
 */
size_t host_counter_attributes(const struct perf_event_attr *event, bool hardware, bool mediated,
                               struct perf_event_attr members[GROUP_MEMBERS_MAX]);

/* Appends the event's groups, unless it fails. With `is_unsplit`, one counter counts both modes. */
struct host_event_groups cpu_groups_open(cpu_group_vec *groups, const struct host_event *event,
                                         bool is_unsplit, const int_vec *cpus);

/* A clock that runs while the group of `leader` is counting; or always, if that is -1. */
int cpu_groups_open_clock(int cpu, int leader);

void cpu_group_close(struct cpu_group *group);
