/* Where a watch's events are in the shared counters. */
#pragma once

#include "count/bpf/sharing.h"
#include "count/target/event_counts.h"

struct shared_plan {
    struct sharing *sharing; /* or NULL */
    struct sharing_needs needs;
    /* For each of the plan's events that can be opened, its word in a tally. */
    size_t words[WATCH_EVENTS_MAX + 1];
};

/* `shared` must stay at the same address. On failure, the error says why the watch needs events of its own.
 */
int shared_plan_init(struct shared_plan *shared, uv_loop_t *loop, const struct watch *watch,
                     struct event_plan *plan, struct loader *loader, struct error *error);
void shared_plan_deinit(struct shared_plan *shared);
/* See sharing_prepare. It also returns NULL if the watch cannot share counters. */
struct loader *shared_plan_prepare(uv_loop_t *loop, const struct watch *watch, const struct event_plan *plan,
                                   void (*done)(void *context), void *context);

/* Adds a tally to `counts`. `clock_ns` is what task-clock and cpu-clock get. */
void shared_plan_fold(const struct shared_plan *shared, const struct event_plan *plan,
                      const struct tally *tally, uint64_t clock_ns, struct event_counts *counts);
