/*
 * Gives each thread's time asleep to its stacks. It does no I/O.
 *
 * A sleep whose stack was taken adds its own length to that stack. The lengths of the other sleeps are known
 * too, as a sum for each site. That sum is divided among the stacks that were taken at the site, in
 * proportion to the skipped time that each stands for. So a thread's total is always exact, and only its
 * division can be an estimate.
 */
#pragma once

#include "base/map.h"
#include "profile/aggregate/stack_counter.h"

struct sleep_ledger {
    struct stack_counter *counter; /* borrowed */
    struct map threads;            /* by tid */
    struct profile_sleeps totals;
    bool overflowed; /* it had no room for some threads */
};

/* Whom a thread's time is counted for. */
struct sleep_owner {
    struct target_set targets;
    uint32_t names[2]; /* its process, and with --per-thread its own name */
    size_t name_count;
};

void sleep_ledger_deinit(struct sleep_ledger *ledger);

/*
 * Takes a thread's records in order; some may have been lost. `node` is the stack of the sleep that starts,
 * or 0 if the thread has ended.
 */
void sleep_ledger_add(struct sleep_ledger *ledger, const struct sleeper *sleeper,
                      const struct sleep_owner *owner, uint32_t node);
/* Divides the time of the threads whose end was not reported. */
void sleep_ledger_finish(struct sleep_ledger *ledger);
