/* Decides which events are opened together as perf groups. */
#pragma once

#include "count/target/event_plan.h"

/*
 * Appends groups to `groups`, so that each event that can be opened is in exactly one. All software events
 * form the first group, which takes a single read. Hardware events keep the groups that the user requested.
 * Of the others, two that form a ratio are paired, so that multiplexing counts both over the same time.
 */
void grouping_arrange(const plan_event_vec *events, plan_group_vec *groups);

/*
 * Copies `groups` to `rest`. If another event's enabled time can stand in for task-clock, the task-clock
 * events are left out and their indices are appended to `clocks`.
 */
void grouping_drop_task_clocks(const plan_event_vec *events, const plan_group_vec *groups,
                               plan_group_vec *rest, int_vec *clocks);
