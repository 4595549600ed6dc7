/* One tick over all guests: read and ask in the same moment, then merge what has come. */
#pragma once

#include "analysis/merge/merge.h"
#include "collect/session/measured_vm.h"

struct tick {
    struct host_source *host; /* borrowed */
    struct merge *merge;
    bool follows_peers;
    uint64_t first_ns; /* the baseline's time, by CLOCK_MONOTONIC; 0 before it */
    struct sample sample;
};

void tick_deinit(struct tick *tick);

void tick_begin(struct tick *tick, const struct fleet *fleet, bool last);
/* Whether everything that the tick waits for has come: readings, timelines, and surveys of new threads. */
bool tick_is_complete(const struct fleet *fleet);
/* Gives the sample and the interval to the hooks. */
int tick_end(struct tick *tick, struct fleet *fleet, const struct session_hooks *hooks, struct error *error);
