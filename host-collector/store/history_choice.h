/*
 * Chooses what a history keeps of the samples. Readings are cumulative, so one that is left out costs only
 * resolution. It keeps one every few seconds, and each one at the edges of a problem. No guest can make it
 * keep much more.
 */
#pragma once

#include "analysis/snapshot.h"
#include "base/map.h"

/* All zeroes is a new one. */
struct history_choice {
    struct map vms;
    uint64_t kept_ns, closer_debt_ns;
    bool has_kept;
    struct sample sample;
};

void history_choice_deinit(struct history_choice *choice);

/* Call it for each sample, with the interval that it ends. Returns what to keep, until the next call, or
 * NULL.
 */
const struct sample *history_choose(struct history_choice *choice, const struct sample *sample,
                                    const struct snapshot *interval, bool is_last);
