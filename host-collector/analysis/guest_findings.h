/* The findings that rest on what the agent measures: where its targets' time went, and what measuring cost.
 */
#pragma once

#include "analysis/snapshot.h"

/* Appends them to the VM's. */
void guest_findings_judge(struct vm_snapshot *vm);

/* The time for which a target's threads wanted a CPU or waited for I/O, as far as it was measured. */
uint64_t target_active_ns(const struct target_snapshot *target);
/* The largest of the shares of this kind, or NULL. */
const struct share *target_worst_wait(const struct target_snapshot *target, enum share_kind kind);
