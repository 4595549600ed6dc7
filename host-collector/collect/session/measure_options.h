/* What the measuring commands have in common on their command lines. */
#pragma once

#include "collect/agents/vm_filter.h"
#include "model/exits.h"

struct measure {
    struct where where;
    struct watch watch;
    event_spec_vec host_events;
    bool host_events_given;
    enum exits_mode exits;
    bool exits_given;
    bool per_vcpu, attribute_exits;
    event_spec_vec required;
    uint64_t interval_ns;
    bool interval_given;
    uint64_t duration_ns; /* 0 for no end */
    char **command;       /* borrowed; or NULL */
};

/* What a command measures where the user does not say. */
struct measure_defaults {
    const char *events;      /* or NULL for none */
    const char *host_events; /* or NULL for none */
    enum exits_mode exits;
    enum target_kind selector; /* TARGET_TOP (5), TARGET_ALL, or TARGET_KIND_COUNT for no target */
};

/* Those of stat, top and record. */
extern const struct measure_defaults measure_usual_defaults;
/* For perf's flags. */
extern const struct option_hint measure_hints[];

/* All zeroes is an empty one. */
void measure_deinit(struct measure *measure);

/* Groups of options; --vm, --agent and --local are where_options(&measure->where). */
struct option_group measure_target_options(struct measure *measure);   /* the selectors, --as, --no-inherit */
struct option_group measure_event_options(struct measure *measure);    /* -e, --require */
struct option_group measure_host_options(struct measure *measure);     /* --host-events, --exits */
struct option_group measure_detail_options(struct measure *measure);   /* --per-*, --attribute-exits */
struct option_group measure_interval_options(struct measure *measure); /* -I */
struct option_group measure_duration_options(struct measure *measure); /* -d */

/* Fills in the defaults and checks the flags against each other. A failure is wrong usage. */
int measure_finish(struct measure *measure, const struct measure_defaults *defaults, char **command,
                   struct error *error);

/* Checks what watch_add_selector leaves to the agent, as far as the collector can: a --match pattern's
 * syntax. */
int measure_check_selector(const struct selector *selector, struct error *error);
