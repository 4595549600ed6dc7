/* What changed between two runs, and where the change lies. It does no I/O. */
#pragma once

#include "analysis/diff/summary.h"

enum side {
    BEFORE,
    AFTER,
    SIDES,
};

/* In the order in which they are shown. */
enum change_status {
    CHANGE_REAL,
    CHANGE_UNCLEAR, /* large enough to matter, with too few intervals to tell it from noise */
    CHANGE_NONE,
    CHANGE_NOT_COMPARABLE, /* measured in one run only */
};

struct change {
    struct rate rate; /* its key, unit and role; `estimate` holds for either side */
    double values[SIDES];
    double noise;  /* the standard deviation of the intervals of both runs, or NAN */
    double chance; /* see noise_chance */
    enum change_status status;
};

typedef VEC(struct change) change_vec;

/* In place of a cause. Changes are shown in the order of the table of causes, and this comes last. */
#define NO_CAUSE CAUSE_COUNT

struct diff_cause {
    enum cause_id id;      /* CAUSE_own_work stands for the application */
    char explanation[160]; /* empty with no change */
};

/* Of each pair of snapshots, one is NULL if the other run lacks it. They are borrowed from the summaries. */
struct target_comparison {
    const struct target_snapshot *targets[SIDES];
    change_vec changes;
    struct diff_cause attribution;
};

struct vm_comparison {
    const struct vm_snapshot *vms[SIDES];
    change_vec changes;
    VEC(struct target_comparison) targets;
    struct diff_cause attribution;
};

/* At each level, what changed comes first. */
struct comparison {
    VEC(struct vm_comparison) vms;
};

/* VMs are paired by id, then by name; two runs of one VM each are paired whatever it is called. */
void comparison_init(struct comparison *comparison, const struct summary summaries[SIDES]);
void comparison_deinit(struct comparison *comparison);

/* The snapshot after, or else the one before. */
static inline const struct vm_snapshot *vm_comparison_latest(const struct vm_comparison *vm)
{
    return vm->vms[vm->vms[AFTER] ? AFTER : BEFORE];
}

static inline const struct target_snapshot *target_comparison_latest(const struct target_comparison *target)
{
    return target->targets[target->targets[AFTER] ? AFTER : BEFORE];
}

/* Why the target's counts may be low in either run, or INCOMPLETE_NONE. */
enum incomplete target_comparison_incomplete(const struct target_comparison *target);
/* After over before, less 1; NAN where that has no meaning. */
double change_relative(const struct change *change);
