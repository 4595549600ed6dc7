/*
 * duration_time, user_time and system_time. No perf event counts them: they are opened as task-clock, and
 * that count is replaced in each reading. The two CPU times come from the kernel's accounting.
 */
#pragma once

#include "count/target/event_plan.h"
#include "tasks/selection.h"

struct tool_events;

/* Returns NULL if the plan has none of them, and the other functions ignore NULL. The pointers are borrowed.
 */
struct tool_events *tool_events_create(const struct event_plan *plan, const struct selection *selection);
void tool_events_destroy(struct tool_events *tools);

void tool_events_start(struct tool_events *tools);
/* `reading` has the selection's targets that are not vacant, in their order. */
void tool_events_read(struct tool_events *tools, struct guest_reading *reading);
