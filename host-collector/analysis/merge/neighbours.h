/* Which process keeps a VM busy, where that VM holds up another. */
#pragma once

#include "analysis/snapshot.h"

/* What a neighbour can hold: the host's CPUs, and a disk. Each is also the kind of its rows in `neighbours`.
 */
static const enum row_kind neighbour_resources[] = {ROW_GUEST_PROCESS, ROW_DEVICE};

/* The row of the VM that held it, if that cost something; or NULL. */
const struct list_row *neighbour_of(const struct vm_snapshot *vm, enum row_kind resource);
/* Adds that VM's busiest process to `neighbours`, if `others` has it. */
void neighbours_note(struct vm_snapshot *vm, const struct snapshot *others, enum row_kind resource);
