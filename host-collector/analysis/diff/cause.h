/* From which rates changed to where the change lies. */
#pragma once

#include "analysis/diff/compare.h"

/* Sets the attribution of a VM and of its targets, whose changes have their statuses. */
void cause_find(struct vm_comparison *vm);

/* "host-contention". */
const char *diff_cause_code(enum cause_id id);
