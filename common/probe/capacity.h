/*
 * How many hardware events really count at once. KVM offers a guest every counter of the CPU, also those that
 * the host's NMI watchdog or pinned events hold. An event that gets such a counter reads 0, and the guest is
 * not told.
 */
#pragma once

#include "probe/probe_context.h"

/* Of one group: how many events the kernel takes, how many it schedules, and how many count correctly. */
struct group_capacity {
    int offered, free, working;
};

/* The group has one `leader`, and as many `filler` events as possible. All zeroes if the leader does not
 * open. */
struct group_capacity capacity_of_group(struct probe_context *context, const char *leader,
                                        const char *filler);

/* Each is 0 if there is no such limit: the kernel knows of every counter that does not work, or none works.
 */
struct counter_limits {
    int with_fixed; /* for events that include cycles and instructions, which may have counters of their own
                     */
    int general;    /* for any other events */
};

struct counter_limits capacity_find_limits(void);

/* What a host's PMU can do for events on a VMM's threads. */
struct host_counters {
    int free; /* counters that nothing has pinned; -1 if that is not known */
    bool miscounts;
    bool mixes_modes; /* an event for guest mode counts host mode too */
};

/* Without `may_count_guests`, it opens no event for guest mode, and does not find `mixes_modes`. */
struct host_counters capacity_of_host(bool may_count_guests);
