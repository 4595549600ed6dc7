/* A VM's running total. */
#pragma once

#include "analysis/snapshot.h"

enum {
    /* Past these, a guest's further --top names are summed as one target, and its processes in the last row.
     */
    TOTALS_TARGETS_MAX = 1024,
    TOTALS_PROCESSES_MAX = 8192,
};

/* All zeroes has had no interval. Its counts are unfinished sums. */
struct totals {
    struct vm_snapshot sum;
    size_t processes;
    bool has_gap[FIGURE_COUNT]; /* for host_sums_add */
    bool interrupted;           /* the VM was away, so the next interval's targets have missed something */
};

void totals_deinit(struct totals *totals);
void totals_add(struct totals *totals, const struct vm_snapshot *interval);
/* Overwrites a result that holds nothing. */
void totals_finish(const struct totals *totals, struct vm_snapshot *total);
