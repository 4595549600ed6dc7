/* What the threads of a target, or of one of its rows, have done since the last reading. It does no I/O. */
#pragma once

#include "count/bpf/slices.h"
#include "count/bpf/thread_account.h"
#include "count/budget/estimate.h"
#include "count/target/process_rows.h"

/* Where an event's count comes from. All but the last are the kernel's own accounting. */
enum event_origin {
    FROM_NOWHERE, /* it cannot be opened */
    FROM_CLOCK,
    FROM_SWITCHES,
    FROM_FAULTS,
    FROM_MINOR_FAULTS,
    FROM_MAJOR_FAULTS,
    FROM_MIGRATIONS,
    FROM_COUNTER,
};

struct event_counter {
    int slot, clock;     /* as in struct shared_counter */
    double clock_factor; /* see counters_clock_factor; or 0 */
};

struct event_origins {
    enum event_origin of_event[PLAN_EVENTS_MAX];
    struct event_counter counters[PLAN_EVENTS_MAX]; /* of the events that are FROM_COUNTER, in their order */
    size_t counter_count;
};

struct counter_sums {
    uint64_t raw;
    uint64_t lost_ns;                   /* of `traced_ns`, when the counter was not on the PMU */
    uint64_t sampled_ns;                /* for how long it counted in windows */
    double lost_net_ns, counted_net_ns; /* both of `traced_ns` */
    double counted_switches;
    bool was_read;
    struct estimate estimate;
};

struct tally {
    unsigned references;
    unsigned threads; /* that belong to it and have not exited */
    /* NULL once its owner has let go of it. Threads may still refer to it for a while. */
    const struct event_origins *origins;
    bool takes_slices, takes_holders;
    bool takes_part; /* it may have a thread without the rest of its process */
    bool is_late;    /* a thread ran for a while before it was found to belong here */

    struct thread_usage usage;
    uint64_t io_ns, stopped_ns, blocked_ns, sleep_estimate_ns, queued_estimate_ns;
    uint64_t confined_ns; /* the wait of the threads that may not use every CPU */
    /* The part of the run time of which every slice was seen, and the steal in those slices. */
    uint64_t traced_ns, stolen_ns;
    uint64_t unsure_ns;  /* of the last slice */
    struct list holders; /* who held the CPU while its threads waited */
    struct counter_sums counters[];
};

/* The caller has the one reference. */
struct tally *tally_create(const struct event_origins *origins);
/* The owner's way to let go. */
void tally_close(struct tally *tally);
void tally_release(struct tally *tally);

/* `weight` is as in struct window_calls. */
void tally_add_slice(struct tally *tally, const struct slice *slice, double weight);

struct tally_clock {
    uint64_t cpu_ns, estimated_ns; /* the second is a part of the first */
    uint64_t stolen_ns, stolen_estimate_ns;
    /* The shares of the run time that was not traced that must be steal, and that can be. */
    double least_steal, most_steal;
};

/* Adds the events to `counts`, and clears all but the holders. Without slices, it leaves out the counters. */
void tally_fold(struct tally *tally, struct tally_clock clock, struct event_counts *counts);
