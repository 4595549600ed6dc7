/* The names of this machine's events: all of them, and those that a pattern stands for. Nothing is opened. */
#pragma once

#include "model/watch.h"
#include "perf/event.h"

/* `kind` is static. The description may be empty. */
typedef void perf_catalog_fn(void *context, const char *name, const char *kind, const char *description);

/* The kinds are "hardware", "software", "tool", "cache", "pmu", "vendor" and "tracepoint". */
void perf_catalog_list(const struct perf_machine *machine, perf_catalog_fn *found, void *context);

/*
 * Replaces each pattern with the events that it stands for and that the list lacks. A pattern that matches
 * nothing, or more than the list has room for, stays as it is. Returns whether the list has changed.
 */
bool perf_expand_patterns(const struct perf_machine *machine, event_spec_vec *events);
/* Fails as perf_encode does, and says why this pattern is not one event. `error` is not NULL. */
int perf_explain_pattern(const struct perf_machine *machine, const char *pattern, struct error *error);
