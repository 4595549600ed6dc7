/* The exits that vmperf itself causes, by reading and programming the vPMU. They are never held against a VM.
 */
#pragma once

#include "analysis/snapshot.h"

/* Turns the agent's count of accesses into `overhead_exits`: no more than the exits that can be such
 * accesses. */
void own_exits_bound(struct vm_snapshot *interval);

/* How many of a reason's exits are ours. For an agent that does not say, they are estimated from its counts.
 */
uint64_t own_exits_of(const struct vm_snapshot *vm, const struct exit_reason *reason);
uint64_t own_exits_total(const struct vm_snapshot *vm);
