/* Which events to open as groups. */
#pragma once

#include "count/plan.h"

/*
 * Appends groups that hold each event that opens once. All software events make one, the first, which one
 * read serves. Hardware events keep the groups that were asked for; of the rest, two that make a ratio are
 * paired, so that multiplexing samples both over the same time.
 */
void grouping_arrange(const plan_event_vec *events, plan_group_vec *groups);
