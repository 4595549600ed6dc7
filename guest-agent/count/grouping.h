/* Which events to open as groups. */
#pragma once

#include "count/event_plan.h"

/*
 * Appends groups that hold each event that opens once. All software events make one, the first, which one
 * read serves. Hardware events keep the groups that were asked for; of the rest, two that make a ratio are
 * paired, so that multiplexing samples both over the same time.
 */
void grouping_arrange(const plan_event_vec *events, plan_group_vec *groups);

/* Appends `groups` to `rest` without task-clock, whose indices go to `clocks`, if another can tell the time.
 */
void grouping_spare_clocks(const plan_event_vec *events, const plan_group_vec *groups, plan_group_vec *rest,
                           int_vec *clocks);
