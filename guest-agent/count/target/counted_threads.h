/* Keeps a target's list of the threads that are counted by themselves. */
#pragma once

#include "count/target/counted_target.h"

/* Adds the threads that the process has now, as far as they are wanted and not known yet. */
void counted_threads_add_process(struct counted_target *target, struct tracked_process *process);
void counted_threads_remove_process(struct counted_target *target, struct tracked_process *process);
void counted_threads_remove_all(struct counted_target *target);
void counted_threads_handle(struct counted_target *target, struct tracked_process *process,
                            const struct task_event *event);
/* Checks the list against /proc, for when there are no task events. */
void counted_threads_refresh(struct counted_target *target);
