/* Names the busiest process of a VM that held another VM's host CPUs. */
#pragma once

#include "analysis/snapshot.h"

/* The VM that is to blame for this one's wait, if that wait is worth a look; or NULL. */
const struct list_row *neighbour_of(const struct vm_snapshot *vm);
/* Adds to the VM's `neighbours`, if that neighbour is among `others` and one of its targets stands out. */
void neighbours_note(struct vm_snapshot *vm, const struct snapshot *others);
