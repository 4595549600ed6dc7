/* Follows one CPU through its records: what each slice counted, who held the CPU, and what that cost. No I/O.
 */
#pragma once

#include "count/bpf/records.h"
#include "count/budget/budget.h"

enum {
    HELD_SPANS = 32
};

/* How a slice began. See struct record_cpu. */
struct arrival {
    uint64_t time_ns, waited_ns, away_ns, run_ns;
    bool was_in_io;
};

/* The time from one record of a CPU to the next. */
struct slice {
    bool is_whole;            /* its start was seen; otherwise only the next two members are set */
    bool follows_loss;        /* records of this CPU are missing */
    uint64_t unfinished_task; /* one whose slice had no end; or 0 */
    struct arrival arrival;
    bool ends_in_switch;
    uint64_t gross_ns;  /* as the scheduler charges it */
    uint64_t net_ns;    /* without steal, and without the scheduler program's own time */
    uint64_t unsure_ns; /* the part of that program's time that is not measured, but assumed */
    uint64_t stolen_ns;
    uint64_t counted_ns; /* for at least this long, a counter that had the PMU all the time was running */
    uint32_t counter_count;
    uint64_t counts[RECORD_COUNTERS_MAX]; /* UNMEASURED where a counter could not be read */
};

struct held_span {
    uint64_t start_ns, end_ns;
    uint64_t task; /* the first of the process's that ran in it */
    uint32_t pid;  /* 0 for idle time */
};

/* All zeroes is a CPU that nothing is known about. */
struct cpu_slices {
    bool is_known; /* the slice that is going on has a start */
    bool was_cut;
    struct arrival arrival;
    uint64_t task, steal_ns;
    uint32_t pid, sequence, counter_count;
    uint64_t counters[RECORD_COUNTERS_MAX];
    struct held_span held[HELD_SPANS];
    uint64_t held_count;
    struct spending spending;
    uint64_t busy_until_ns;
};

/* What applies to all CPUs. */
struct slice_rules {
    uint64_t dispatch_ns; /* what the kernel takes to call the scheduler program at a switch */
    uint64_t handling_ns; /* what the agent takes for a record */
    /* In windows, the agent's pid: it runs at both ends of each, and is no fair sample of anything. Else 0.
     */
    uint32_t ignored_pid;
    bool excludes_steal; /* the scheduler leaves steal out of run times */
};

/* Returns the time that the record cost in the kernel, or 0 if it is out of date and has been ignored. */
uint64_t slices_advance(struct cpu_slices *cpu, const struct record *record, const struct slice_rules *rules,
                        struct slice *slice);
/* Lets the slice go on as if this cut had not happened, if that is possible. */
bool slices_undo_cut(struct cpu_slices *cpu, const struct record *cut);
/* Returns the spending since the last call. */
struct spending slices_take_spending(struct cpu_slices *cpu, uint64_t now_ns);

/*
 * Lists who held the CPU between two times, as far as that is known, the latest first. Returns how many spans
 * there are.
 */
size_t slices_find_holders(const struct cpu_slices *cpu, const struct slice_rules *rules, uint64_t from_ns,
                           uint64_t to_ns, struct held_span spans[HELD_SPANS + 1]);
