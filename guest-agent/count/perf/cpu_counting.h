/*
 * Counts a cgroup or the whole machine with per-CPU events. This has no attach race and misses no short-lived
 * process.
 */
#pragma once

#include "count/target/event_counts.h"

struct cpu_counting;

/* Takes `cgroup_fd`; -1 counts the whole machine. On failure, returns NULL with errno set. */
struct cpu_counting *cpu_counting_open(const struct event_plan *plan, enum plan_part part, int cgroup_fd,
                                       struct event_counts *total);
/* Discards counts that have not been collected. */
void cpu_counting_close(struct cpu_counting *counting);

void cpu_counting_collect(struct cpu_counting *counting);
/* Reopens the counters of a CPU that has come online. */
void cpu_counting_reopen(struct cpu_counting *counting, int cpu);
