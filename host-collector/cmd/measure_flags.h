/* The flags that the measuring commands have in common, and their defaults. */
#pragma once

#include "cmd/vm_flags.h"
#include "collect/session/measure_options.h"

/* What a command measures where the user does not say. */
struct measure_defaults {
    const char *events;      /* or NULL for none */
    const char *host_events; /* or NULL for none */
    enum exits_mode exits;
    enum target_kind selector; /* TARGET_TOP (5), TARGET_ALL, or TARGET_KIND_COUNT for no target */
    uint32_t overhead_ppm;     /* or 0 for WATCH_DEFAULT_OVERHEAD_PPM */
};

/* Those of stat, top and record. */
extern const struct measure_defaults measure_usual_defaults;
/* For perf's flags. */
extern const struct option_hint measure_hints[];

/* Groups of options; --vm, --agent and --local are vm_filter_options(&measure->filter). */
struct option_group
measure_target_options(struct measure_options *measure); /* the selectors, --as, --no-inherit */
struct option_group measure_event_options(struct measure_options *measure);  /* -e, --require */
struct option_group measure_host_options(struct measure_options *measure);   /* --host-events, --exits */
struct option_group measure_detail_options(struct measure_options *measure); /* --per-*, --attribute-exits */
struct option_group measure_interval_options(struct measure_options *measure);   /* -I, --overhead */
struct option_group measure_resolution_options(struct measure_options *measure); /* the same, for why */
struct option_group measure_duration_options(struct measure_options *measure);   /* -d */

/* Fills in the defaults and checks the flags against each other. A failure is wrong usage. */
int measure_finish(struct measure_options *measure, const struct measure_defaults *defaults, char **command,
                   struct error *error);

/* Checks what watch_add_selector leaves to the agent, as far as the collector can: a --match pattern's
 * syntax. */
int measure_check_selector(const struct selector *selector, struct error *error);
