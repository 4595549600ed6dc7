/* Shares a VM's waiting out among what held its CPUs, so that the parts add up to the scheduler's figure. No
 * I/O. */
#pragma once

#include "model/sample.h"

/* All zeroes to start. */
struct steal_split {
    struct list charged;  /* what the BPF program has charged, and the scheduler's figure does not have yet */
    struct list reported; /* `waited_for` at the last reading */
    uint64_t wait_ns, throttled_ns; /* as far as they are shared out */
    uint64_t spare_throttled_ns;
    uint64_t seen_ns; /* all that the BPF program has charged */
};

void steal_split_deinit(struct steal_split *split);
/* Adds a part of a wait, as the broker gives it. Processes of one name count as one. */
void steal_split_charge(struct steal_split *split, struct list_row row);
/*
 * Adds the reading's new waiting to its `waited_for`. With `may_be_sleep`, it first lowers the scheduler's
 * figure to the waits that the BPF program has seen.
 */
void steal_split_advance(struct steal_split *split, bool may_be_sleep, struct host_reading *reading);
