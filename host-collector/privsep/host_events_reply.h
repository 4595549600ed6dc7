/* The broker's replies about the host events. */
#pragma once

#include "privsep/host_events_layout.h"
#include "probe/capacity.h"

/* A struct host_event_groups follows it for each of the plan's events. */
struct host_events_reply {
    struct host_counters counters;
    uint32_t groups; /* of all the events together */
};

/*
 * An event has two counters, for both modes and for guest mode. They are one group, or two if they have to
 * take turns. An event with a single counter counts host mode, or both modes where the PMU mixes them.
 */
struct host_event_groups {
    int failure; /* the errno value for which it is not counted, or 0 */
    uint32_t first, groups, counters;
    bool is_stopped;
};

struct host_events_row {
    uint64_t pid, start_ticks;
};
