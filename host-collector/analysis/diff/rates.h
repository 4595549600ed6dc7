/* The rates by which two runs are compared, taken from an interval or from a total. */
#pragma once

#include "analysis/figures.h"

enum {
    RATE_KEY_SIZE = EVENT_NAME_SIZE + 16
};

struct rate {
    char key[RATE_KEY_SIZE]; /* a figure's key, "causes.CODE", "events.NAME" or "exits.REASON" */
    enum rate_unit unit;
    enum rate_role role;
    double value;        /* NAN if it was not measured, or is not believable */
    double weight;       /* what it is a rate of, in any one unit */
    double least_change; /* what is too small to matter, however steady */
    bool estimate;
    bool has_cause; /* it is that cause's time, or a figure that measures it */
    enum cause_id cause;
};

typedef VEC(struct rate) rate_vec;

/* Replaces `rates` with those of `target`, or with those of the VM itself for NULL. */
void rates_take(rate_vec *rates, const struct vm_snapshot *vm, const struct target_snapshot *target);

/* For people: "steal", "instructions/s", "cpuid exits/s". */
const char *rate_label(const struct rate *rate, char label[RATE_KEY_SIZE]);
