/* Counts a cgroup, or everything, CPU by CPU. It has no attach race and misses no short process. */
#pragma once

#include "count/event_counts.h"

struct cpus;

/* `cgroup_fd` is borrowed; -1 counts everything. Returns NULL with errno set. */
struct cpus *cpus_open(const struct plan *plan, int cgroup_fd, struct tally *total);
/* Drops what has not been collected. */
void cpus_close(struct cpus *cpus);

void cpus_collect(struct cpus *cpus);
/* For a CPU that has come online. */
void cpus_reopen(struct cpus *cpus, int cpu);
