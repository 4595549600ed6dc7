/*
 * Raw readings of a guest. Every quantity is cumulative and only rises within an epoch, so a reading that
 * is late or missing loses nothing. Deltas and judgements are the merge's.
 */
#pragma once

#include "model/figure_fields.h"
#include "model/lists.h"
#include "model/watch.h"

enum {
    PROCESS_NAME_SIZE = 64,
    METHOD_REASON_SIZE = 160,
    /* In one guest_reading: the rows of processes and threads, and those rows times the events. */
    READING_PROCESSES_MAX = 2048,
    READING_PROCESS_EVENTS_MAX = 12288,
    /* With per-task events, to stop, save, program and start a counter. Two took about 25 exits on arm64. */
    PMU_ACCESSES_PER_COUNTER_SWITCH = 13,
};

/* One event, summed over all the descriptors that count it. */
struct reading {
    /* EVENT_COUNTED while it is open or has nothing to count; else not supported, denied or not counted. */
    enum event_status status;
    uint64_t raw;
    uint64_t enabled_ns, running_ns;
    /* The sum, over descriptors and reads, of each raw delta times its enabled over its running delta. */
    uint64_t scaled;
    /* The enabled time of deltas with no running time, which `scaled` says nothing about. */
    uint64_t unscheduled_ns;
};

typedef VEC(struct reading) reading_vec;

/* What of a target is known to be one process's or thread's. After it has ended, its row is sent twice more.
 */
struct process_reading {
    uint32_t pid, tid;    /* `tid` is 0 in a process's row */
    uint64_t start_ticks; /* tells apart the processes that bear one pid */
    char name[PROCESS_NAME_SIZE];
    reading_vec events;
};

typedef VEC(struct process_reading) process_reading_vec;

struct target_reading {
    uint32_t selector;           /* its index in the watch */
    char name[TARGET_NAME_SIZE]; /* the agent gives it for TARGET_TOP only; the collector fills in the rest */
    /* What selects it, if that is not its name. "-" if that does not fit. It never leaves the host. */
    char argument[TARGET_NAME_SIZE];
    enum target_kind kind;
    uint32_t generation; /* changes when a target of this name starts again from zero, as under --top */

#define TARGET_FIGURE FIGURE_FIELD
#include "model/figures.def"
    uint32_t peak_processes, peak_threads; /* the most that were alive at one time since the last reading */
    bool matched;                          /* it has had a process, or its cgroup has existed */
    uint64_t watched_ns; /* for how long it has been watched, by the guest's CLOCK_MONOTONIC */
    /* The latest cause of low counts. It holds for each span in which `incomplete_count` rises. */
    enum incomplete incomplete;
    uint64_t incomplete_count;
    char note[256]; /* something that the user should be told once, such as a cap that was met; or empty */
    reading_vec events; /* in the order of the watch's events */
    process_reading_vec by_process, by_thread;
    enum counting_method method;
    char method_reason[METHOD_REASON_SIZE]; /* why the method is not shared; or empty */
    union {
        struct list lists[TARGET_LIST_COUNT];
        struct {
#define TARGET_LIST LIST_FIELD
#include "model/lists.def"
        };
    };
};

struct guest_reading {
    uint64_t time_ns; /* the guest's CLOCK_MONOTONIC */
    VEC(struct target_reading) targets;
#define GUEST_FIGURE FIGURE_FIELD
#include "model/figures.def"
    union {
        struct list lists[GUEST_LIST_COUNT];
        struct {
#define GUEST_LIST LIST_FIELD
#include "model/lists.def"
        };
    };

    /* Filled in by the collector. */
    uint32_t epoch; /* each watch that an agent accepts starts one, from zero */
    bool first;     /* no earlier reading of this epoch was put in a sample */
    bool per_process, per_thread;
    event_spec_vec events;
};

void process_readings_deinit(process_reading_vec *rows);
void target_reading_deinit(struct target_reading *target);
/* Leaves an empty reading. */
void guest_reading_deinit(struct guest_reading *reading);
/* Replaces a copy, which may be all zeroes. */
void guest_reading_keep(struct guest_reading *copy, const struct guest_reading *reading);
