/* Splits the time of a VM and of its targets among the causes, one interval at a time. docs/causes.md has the
 * method. */
#pragma once

#include "analysis/snapshot.h"

/* What the host saw of a VM's vCPUs, in nanoseconds. */
struct host_parts {
    double span;
    double ran; /* without polling, and with the exits that it handled meanwhile */
    double exits, blocked, contention, quota, paused;
};

/* What is carried from one interval of a VM to the next. All zeroes is a VM of which nothing is known. */
struct splitter {
    enum vm_state state;
    double active_cpus;        /* in the last interval without a pause */
    struct host_parts pending; /* since the guest's last reading, which may be late */
};

/* Sets the `delays` of the VM and of its targets. */
void splitter_advance(struct splitter *splitter, struct vm_snapshot *interval);
