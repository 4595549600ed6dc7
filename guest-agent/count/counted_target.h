/* The counting of one target: by CPU where it is a cgroup or everything, and otherwise by task. */
#pragma once

#include "count/cpu_counting.h"
#include "count/task_counting.h"
#include "select/selection.h"

/* What the targets of a watch share. */
struct counting {
    struct plan plan;
    struct selection *selection;
    bool per_process;
    size_t room_for_rows;
};

struct target {
    struct counting *counting;
    size_t index; /* in the selection */
    /* At most one of these fills the total. */
    struct cpus *cpus;
    struct family *family;
    /* Counters that children inherit cannot be split, so the rows of such a target need their own. */
    struct family *row_family;
    struct rows rows;
    struct tally total;
    enum event_status status; /* of all its events, where neither can */

    bool starting;   /* those that join now were there before it */
    bool new_cgroup; /* its members have run in it before it had counters */
    uint64_t started_ns, reported_cpu_ns;
    enum incomplete incomplete;
    uint64_t incomplete_count;
    uint64_t readings;
    long last_pid; /* the newest on this machine at the last reading; only where processes are found by
                      scanning */
};

/* It must not move afterwards. */
void target_init(struct target *target, struct counting *counting, size_t index);
void target_deinit(struct target *target);

/* As told by the selection. */
void target_join(struct target *target, struct process *process, const struct process *parent);
void target_leave(struct target *target, struct process *process);
void target_detach(struct target *target, struct process *process, bool surely);
void target_replace(struct target *target);
void target_cpu_online(struct target *target, int cpu);
void target_overrun(struct target *target);

/* As family_work. */
uint64_t target_work(struct target *target, uint64_t deadline_ns);

/* Makes now its zero, so that its counts and its time cover the same span however long attaching took. */
void target_start(struct target *target);
/* Fills the empty `reading`. */
void target_read(struct target *target, struct target_reading *reading);
