/* The one table of figures per VM and per target, behind the text, the CSV, the terminal view and the charts.
 */
#pragma once

#include "analysis/snapshot.h"

enum column_unit {
    UNIT_COUNT,
    UNIT_CPUS,  /* CPU seconds a second */
    UNIT_SHARE, /* 0 to 1, shown as a percentage */
    UNIT_PER_SECOND,
    UNIT_RATIO,
};

struct column {
    const char *key;   /* "steal" */
    const char *title; /* "STEAL" */
    enum column_unit unit;
    const char *help;
};

enum column_id {
    /* Of a VM. */
    COLUMN_VCPU_CPUS,
    COLUMN_VMM_CPUS,
    COLUMN_STEAL,
    COLUMN_THROTTLED,
    COLUMN_EXIT_RATE,
    COLUMN_EXIT_OVERHEAD,
    COLUMN_GUEST_IPC,
    /* Of a target. */
    COLUMN_PROCESSES,
    COLUMN_THREADS,
    COLUMN_TARGET_CPUS,
    COLUMN_TARGET_IPC,
    COLUMN_SWITCH_RATE,
    COLUMN_FAULT_RATE,
    COLUMN_TARGET_EXIT_RATE,
    COLUMN_COUNT,
    COLUMN_FIRST_OF_TARGET = COLUMN_PROCESSES,
};

const struct column *column_get(enum column_id id);
/* NAN when it was not measured. `target` may be NULL for the columns of a VM. */
double column_value(enum column_id id, const struct vm_snapshot *vm, const struct target_snapshot *target);
/* Whether the value is an estimate, as when a scaled count went into it. */
bool column_is_estimate(enum column_id id, const struct vm_snapshot *vm,
                        const struct target_snapshot *target);

#define COLUMN_TEXT_SIZE 32
/* In at most 7 characters: "0.98", "12.5%", "31.2k"; "-" for NAN. Returns `text`. */
const char *column_format(enum column_unit unit, double value, char text[COLUMN_TEXT_SIZE]);
