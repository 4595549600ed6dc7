/* Passes each record on: to its CPU's slices, to its thread's account, and to the process tracker. */
#pragma once

#include "count/bpf/holders.h"
#include "tasks/tracker.h"

struct dispatch {
    const struct programs *programs;
    struct tracker *tracker;
    struct threads threads;
    struct cpu_slices *cpus; /* for each possible CPU */
    struct slice_rules rules;
    struct ended_holder ended[HOLDERS_ENDED];
    struct list disk_users; /* as in a reading, since the start */
    /* These are for the owner to take. */
    uint64_t slices, events;
    uint64_t probe_ns, probes_with_counters;
    uint64_t cheapest_probe_ns;
    bool has_undone_cut; /* of a new thread, which has no account until it is listed */
};

/* For a record from the rings. */
void dispatch_record(struct dispatch *dispatch, const struct record *record);
/* For one from a listing of all threads. */
void dispatch_listed(struct dispatch *dispatch, const struct record *record);
