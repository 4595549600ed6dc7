/* The time of a VM or of a target, split by cause. Private to why/. */
#pragma once

#include "analysis/why/why.h"

struct why_parts {
    double cpus[WHY_CODE_COUNT]; /* each as a number of CPUs, or of threads */
    bool is_estimate[WHY_CODE_COUNT];
    const char *doubt; /* static: why there is not enough evidence, if that has a part */
    const char *remedy;
};

/* `target` is NULL for the VM itself. */
void why_parts_find(struct why_parts *parts, const struct vm_snapshot *vm,
                    const struct target_snapshot *target);
