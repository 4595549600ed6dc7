/*
 * Keeps a watch's hardware events within the counters that really count (system/pmu_counters.h). The
 * guest's kernel believes in more counters than that, and would not multiplex. So the events are packed into
 * groups that fit, and each group is exclusive, which makes the kernel give them turns.
 */
#pragma once

#include "count/target/event_plan.h"

/*
 * Call it before the events are opened. If all of them ran at once, they would take `wanted` more of a CPU's
 * counters. `is_shared` says that they will be CPU-wide events, which the kernel schedules before any task's.
 * Returns the most counters that they take at once afterwards.
 */
int counter_turns_arrange(struct event_plan *plan, int wanted, bool is_shared);

/* Tells the collector what has become of the events. */
void counter_turns_explain(const struct event_plan *plan, struct watch_reply *reply);
