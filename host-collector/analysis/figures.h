/* The table of figures (model/figures.def), as the merge and the views read it. */
#pragma once

#include "analysis/snapshot.h"

enum quantity_unit {
    QUANTITY_COUNT,
    QUANTITY_NS,
};

/* How the intervals of a measured figure add up. */
enum figure_total {
    TOTAL_SUM,         /* those that have it; a late reading makes up for those that do not */
    TOTAL_THREAD_TIME, /* over the span that the vCPUs' times cover, and null unless all of that has it */
    TOTAL_WHOLE_SPAN,  /* null unless every interval has it, apart from those after the VM has ended */
    TOTAL_PEAK,        /* it is a level, not a cumulative quantity */
};

enum rate_unit {
    UNIT_COUNT,
    UNIT_CPUS,  /* CPU seconds a second */
    UNIT_SHARE, /* 0 to 1, shown as a percentage. A VM's time is a share of all its vCPUs' time. */
    UNIT_PER_SECOND,
    UNIT_RATIO,
};

/* What a change in a rate tells `diff`. */
enum rate_role {
    ROLE_OTHER,
    ROLE_CPU,
    ROLE_WAIT,  /* nothing about the work; the causes' rates say what it means */
    ROLE_CAUSE, /* the time spent on a cause */
    ROLE_EXITS,
    ROLE_EXIT_REASON, /* a span with measured exits and without this rate had none of them */
    ROLE_IPC,
    ROLE_INSTRUCTIONS,
    ROLE_CYCLES,
};

/* Changes that are too small to matter, however steady. */
#define LEAST_CPUS 0.02
#define LEAST_IPC 0.02
#define LEAST_EXITS 200
#define LEAST_REQUESTS 20

struct rate_value {
    double value; /* NAN when it was not measured */
    bool is_estimate;
};

/* In each view's part, a `place` of 0 means that the view does not show it. */
struct figure {
    enum figure_id id;
    const char *name;
    bool is_of_target;

    /* Of a measured figure. */
    size_t offset;        /* in the snapshot of its source */
    const char *shown_as; /* its name in JSON, CSV and SQL, if that differs */
    struct {
        const char *object; /* the object that holds it, if not its target or "host" */
        const char *key;    /* its key there, if that differs again */
    } json;
    bool is_estimate;
    /* Of a target's quantities that are estimates, and were added to this or taken from it; or 0. */
    size_t uncertainty_offsets[2];
    enum quantity_unit unit;
    enum figure_total total;
    size_t peak_offset; /* for TOTAL_PEAK: of the highest level during an interval */
    struct {
        const char *name, *help;
    } metric;
    struct {
        int place;
        const char *label;
        bool only_if_nonzero;
    } text;

    /* The number that the other views show: a measured figure for each second of its span, unless it is
     * computed. */
    struct {
        const char *key; /* in `diff --json` */
        enum rate_unit unit;
        const char *title, *help;
        struct rate_value (*compute)(const struct vm_snapshot *vm, const struct target_snapshot *target);
    } rate;
    /* The cause that it measures. `top` marks it while that is a problem, and for `diff` it bears that out.
     */
    bool has_cause;
    enum cause_id cause;
    struct {
        int place; /* the later ones are dropped first from a narrow screen */
        bool only_if_measured;
    } top;
    struct {
        int place;
    } page;
    struct {
        int place;
        const char *title, *unit;
        double least; /* the smallest full scale, so that next to nothing does not look like a mountain */
    } chart;
    struct {
        int place;
        const char *label;
        enum rate_role role;
        double least_change;
    } diff;
};

extern const struct figure figure_table[FIGURE_COUNT];

enum figure_view {
    SHOWN_IN_DATA, /* JSON, CSV and SQL: every measured figure, in the table's order */
    SHOWN_IN_TEXT,
    SHOWN_IN_TOP,
    SHOWN_IN_PAGE,
    SHOWN_IN_CHART,
    SHOWN_IN_DIFF,
};

/* Of the figures of a target or of a VM, the one that a view shows after `previous` (or first, for NULL); or
 * NULL. */
const struct figure *figure_next(enum figure_view view, bool of_target, const struct figure *previous);

/* Declares `name` as each of those in turn. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator */
#define FIGURES_EACH(name, view, of_target)                                                                  \
    for (struct figure const *name = figure_next(view, of_target, NULL); name;                               \
         name = figure_next(view, of_target, name))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Declares `name` as each measured figure of a source in turn. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator */
#define FIGURES_EACH_OF(name, wanted)                                                                        \
    FIGURES_EACH(name, SHOWN_IN_DATA, (wanted) == SOURCE_TARGET)                                             \
        if (figure_fields[name->id].source == (wanted))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const char *figure_shown_name(const struct figure *figure)
{
    return figure->shown_as ? figure->shown_as : figure->name;
}

/* A measured figure's field in the snapshot of its source. */
static inline uint64_t *figure_in_snapshot(const struct figure *figure, const void *snapshot)
{
    return (uint64_t *)((const char *)snapshot + figure->offset);
}

/* In these, `target` may be NULL for a figure of a VM. The first two give UNMEASURED for what was not
 * measured. */
uint64_t figure_value(const struct figure *figure, const struct vm_snapshot *vm,
                      const struct target_snapshot *target);
uint64_t figure_span_ns(const struct figure *figure, const struct vm_snapshot *vm,
                        const struct target_snapshot *target);
/* NAN when it was not measured. */
double figure_rate(enum figure_id id, const struct vm_snapshot *vm, const struct target_snapshot *target);
/* Whether that rate is an estimate, as when a scaled count went into it. */
bool figure_is_estimate(enum figure_id id, const struct vm_snapshot *vm,
                        const struct target_snapshot *target);

#define FIGURE_TEXT_SIZE 32
/* In at most 7 characters: "0.98", "12.5%", "31.2k"; "-" for NAN. Returns `text`. */
const char *figure_format(enum rate_unit unit, double value, char text[FIGURE_TEXT_SIZE]);
/* "per-second". */
const char *rate_unit_name(enum rate_unit unit);
