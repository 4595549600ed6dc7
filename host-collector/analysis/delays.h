/* The table of causes (model/causes.def), and the time that a VM or a target spent on each. */
#pragma once

#include "model/figure_fields.h"

enum cause_id {
#define CAUSE(id, ...) CAUSE_##id,
#include "model/causes.def"
    CAUSE_COUNT
};

/* Where the fix is. */
enum cause_layer {
    LAYER_GUEST,
    LAYER_VMM,
    LAYER_HOST,
};

struct cause_type {
    const char *code;
    enum cause_layer layer;
    const char *label;                /* it completes "it spends its time" */
    const char *colour;               /* on the page */
    const char *finding;              /* its code as a finding, if that differs */
    const char *alert, *target_alert; /* the names of its rules for a VM and for a target, or NULL */
    bool is_of_vm;                    /* it hits the VM as a whole, and its targets through that */
    bool needs_backlog; /* it is no delay, and is a problem only while requests queue behind it */
    bool has_figure;
    enum figure_id figure; /* of a target */
    struct {
        double share, cpus;
    } problem;
};

extern const struct cause_type cause_table[CAUSE_COUNT];

/* Sums over threads. All zeroes is a span in which nothing was measured. */
struct delays {
    uint64_t span_ns;
    uint64_t ns[CAUSE_COUNT], estimate_ns[CAUSE_COUNT]; /* the second is a part of the first */
    bool is_measured[CAUSE_COUNT];
    uint64_t backlog_ns; /* of requests that had been left unread for long */
};

const char *cause_layer_name(enum cause_layer layer);

/* Whether its time is part of the active time, which is the base of every share. */
static inline bool cause_is_active(enum cause_id id)
{
    return id != CAUSE_sleeping;
}

static inline bool cause_is_delay(enum cause_id id)
{
    return cause_table[id].problem.share > 0 && !cause_table[id].needs_backlog;
}

/* UNMEASURED if it was not measured. */
static inline uint64_t delays_of(const struct delays *delays, enum cause_id id)
{
    return delays->is_measured[id] ? delays->ns[id] : UNMEASURED;
}

void delays_add(struct delays *sum, const struct delays *part);
uint64_t delays_active_ns(const struct delays *delays);
/* As a number of CPUs, or of threads; NAN if it was not measured. */
double delays_cpus(const struct delays *delays, enum cause_id id);
bool delays_is_estimate(const struct delays *delays, enum cause_id id);
/* Whether it passes its thresholds. */
bool delays_is_problem(const struct delays *delays, enum cause_id id);
bool delays_has_problem(const struct delays *delays);
