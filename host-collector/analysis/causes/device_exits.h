/* The emulated device behind most of a VM's exits, over all of its registers and all kinds of exit. */
#pragma once

#include "analysis/doctor/checks.h"
#include "analysis/snapshot.h"

struct device_exits {
    const char *words; /* its ordinary name; NULL if no device stands out */
    const char *name;  /* the guest's name for it */
    const char *advice;
    enum check_id check; /* the setting that it bears out, or CHECK_COUNT */
    uint64_t count;
    const struct exit_reason *reason; /* one of those that it caused */
};

struct device_exits device_exits_find(const struct vm_snapshot *vm);
