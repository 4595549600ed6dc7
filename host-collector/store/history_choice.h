/*
 * Chooses what a history keeps of the samples. Readings are cumulative, so one that is left out costs only
 * resolution. It keeps one every few seconds, and each one at the edges of a problem. No guest can make it
 * keep much more.
 */
#pragma once

#include "analysis/snapshot.h"
#include "base/map.h"
#include "store/sample_copy.h"

/* All zeroes is a new one. */
struct history_choice {
    struct map vms;
    uint64_t kept_ns, edge_debt_ns;
    bool has_kept, has_previous;
    /* The last sample, unless it was kept. Only the next interval shows whether it is at an edge. */
    struct sample_copy previous;
    struct sample sample;
};

void history_choice_deinit(struct history_choice *choice);

typedef void history_keep(void *context, const struct sample *sample, bool is_last);

/* Call it for each sample, with the interval that it ends. It calls `keep` for each sample to be kept. */
void history_choose(struct history_choice *choice, const struct sample *sample,
                    const struct snapshot *interval, bool is_last, history_keep *keep, void *context);
