/* Splits the time of a VM and of its targets among the causes, one interval at a time. docs/causes.md has the
 * method. */
#pragma once

#include "analysis/snapshot.h"

/* What the host saw of a VM's vCPUs, in nanoseconds. */
struct host_parts {
    double span;
    double ran; /* without polling, and with the exits that it handled meanwhile */
    double exits, blocked, contention, quota, paused;
    double paging, paging_exits; /* the parts of `blocked` and of `exits` that were for the host's memory */
    double vmm, disk, network;   /* parts of the time in which a vCPU was idle */
    double behind_siblings;      /* the part of the contention that was for its own vCPUs */
};

/* What is carried from one interval of a VM to the next. All zeroes is a VM of which nothing is known. */
struct splitter {
    bool is_in_pause;
    double recent_cpus[2]; /* how active it was in the last intervals in which it ran throughout */
    double unexplained_ns; /* for how long it has been silent without being known to be paused */
    double owed_to_drops_ns;
    struct host_parts pending; /* since the guest's last reading, which may be late */
};

/* Sets the `delays` of the VM and of its targets. */
void splitter_advance(struct splitter *splitter, struct vm_snapshot *interval);
