/*
 * The one user of libpfm4, which is initialised at the first call: its tables cost memory that most runs do
 * not need. Its headers clash with the kernel's, so no attribute crosses this one. Private to perf/.
 */
#pragma once

#include "base/text.h"

struct perf_libpfm_event {
    uint32_t type;
    uint64_t config, config1, config2;
    bool exclude_user, exclude_kernel;
};

bool perf_libpfm_encode(const char *name, struct perf_libpfm_event *event);
/* Offers the events of the PMUs that this machine has. */
void perf_libpfm_offer(struct text_nearest *nearest);
