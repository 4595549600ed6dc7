/* Splits a target's time into parts that do not overlap. It does no I/O. docs/causes.md has the method. */
#pragma once

#include "count/times/busy.h"
#include "model/reading.h"

/* What a target's threads have done, cumulatively. Any but the first may be UNMEASURED. */
struct thread_times {
    uint64_t cpu_ns;  /* on a CPU, by the clock */
    uint64_t ran_ns;  /* the same by the scheduler, which on most kernels leaves out stolen time */
    uint64_t wait_ns; /* runnable and not on a CPU, whether queued or throttled */
    uint64_t io_ns;
    /* The first two differ by the stolen time and by nothing else, and this part of it is an estimate. */
    bool knows_steal;
    uint64_t stolen_estimate_ns;
    uint64_t wait_estimate_ns, sleep_estimate_ns; /* see figures.def */
    bool has_details;                             /* the rest was measured */
    uint64_t stopped_ns, blocked_ns, confined_ns, kernel_ns;
    uint64_t read_bytes, write_bytes;
};

/* What the whole guest did between two readings. */
struct machine_span {
    uint64_t span_ns, busy_ns;
    uint64_t steal_ns; /* UNMEASURED if the hypervisor does not tell the guest */
    struct running_steal running_steal;
    uint64_t switches;
};

/* What the target's throttled cgroups did between two readings. */
struct quota_span {
    uint64_t throttled_ns; /* summed over its CPUs; UNMEASURED if it cannot be read */
    uint64_t usage_ns;
};

/* All zeroes is a target that has done nothing. */
struct time_split {
    struct thread_times last;
    uint64_t stolen_ns, stolen_estimate_ns, queued_ns, throttled_ns;
    /* Each kind of time is reported in steps, and at its own moments. These wait for their counterparts. */
    int64_t gap_ns;
    uint64_t spare_steal_ns, spare_throttled_ns;
    bool scheduler_excludes_steal;
};

/* Sets the reading's parts of time, and how much of them is an estimate. */
void time_split_advance(struct time_split *split, const struct thread_times *times,
                        const struct machine_span *machine, const struct quota_span *quota,
                        struct target_reading *reading);
