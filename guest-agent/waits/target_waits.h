/* Adds up what the samples say of one target. */
#pragma once

#include "model/reading.h"
#include "tasks/selection.h"
#include "waits/sample.h"

/* All zeroes to start. */
struct target_waits {
    uint64_t requests_ns, unserved_ns, unread_ns, overdue_ns, lock_ns, upstream_ns;
    struct list_total ports, peers, locks, functions;
};

/* It is as good as new afterwards. */
void target_waits_deinit(struct target_waits *sums);
/* Takes the sample to have held for `span_ns`. `is_new` is set only the first time that it is given. */
void target_waits_add(struct target_waits *sums, const struct selection *selection, size_t target,
                      const sampled_wait_vec *waits, uint64_t span_ns, bool is_new);
void target_waits_read(struct target_waits *sums, bool with_functions, struct target_reading *reading);
