/* The named sets of events that -M adds. analysis/derived.c has their figures. */
#pragma once

#include "model/watch.h"

struct metric_set {
    const char *name;
    const char *groups[3]; /* lists of events that count together; NULL after the last */
};

/* NULL after the last. A set's bit in a watch's `metric_sets` is 1 << index. */
const struct metric_set *metric_set_at(size_t index);

/* Adds the bits of the sets in "ipc,cache". */
int metric_sets_parse(uint32_t *chosen, const char *list, struct error *error);
/* Adds the events of the watch's sets that it lacks. Groups that have an event in common become one. */
int metric_sets_add_events(struct watch *watch, struct error *error);
/* Whether the event is one of the set's. */
bool metric_set_has(const struct metric_set *set, const char *event);
