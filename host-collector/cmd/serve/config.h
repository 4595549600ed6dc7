/* The settings file of `vmperf serve`. docs/metrics.md describes it, and users rely on every key. */
#pragma once

#include "cmd/serve/history.h"
#include "cmd/serve/readers.h"
#include "collect/session/measure_options.h"
#include "views/prometheus/endpoint.h"

enum {
    CONFIG_SIZE_MAX = 1 << 20,
    CONFIG_SECTIONS_MAX = 2000,
};

struct config_section {
    char pattern[VM_NAME_SIZE]; /* as for --vm */
    int line;
    struct watch watch;
    bool overhead_given;
};

/* All zeroes is an empty one. */
struct config {
    /* The [serve] section. Only the agents, the interval, the host events and the exits are set. */
    struct measure_options serve;
    bool has_listen;
    struct endpoint listen;
    user_name_vec allowed_users;
    struct history_options history;
    uint64_t serve_hash; /* changes when that section's entries do */

    VEC(struct config_section) sections;
};

void config_deinit(struct config *config);

/*
 * Fills an empty config, and leaves it empty if it fails; the error then starts with "PATH:LINE: ". A section
 * that names no events gets `events`. `path` is only for messages.
 */
int config_parse(struct config *config, const char *path, const char *text, size_t size,
                 const event_spec_vec *events, struct error *error);
/* The same from the file. */
int config_read(struct config *config, const char *path, const event_spec_vec *events, struct error *error);

/*
 * A service cannot ask its guests first, as stat does. So this fails for a name that this host does not know,
 * unless it has the form of one that only a guest may know: a tracepoint's, a PMU's or libpfm4's.
 */
int config_check_events(const event_spec_vec *events, struct error *error);

/* Gives `measure` what the [serve] section sets and the command line did not. */
void config_complete_measure(const struct config *config, struct measure_options *measure);
/* The watch of the first section that matches, or NULL. */
const struct watch *config_watch_for(const struct config *config, const struct vm_identity *vm);

/* Sets --overhead in the sections that do not have the key. */
void config_default_overhead(struct config *config, uint32_t overhead_ppm);
