/*
 * The only user of libpfm4. It is initialised on first use, because its tables take memory that most runs do
 * not need. Its headers clash with the kernel's, so this interface avoids perf_event_attr. Private to perf/.
 */
#pragma once

#include "base/text.h"

struct perf_libpfm_event {
    uint32_t type;
    uint64_t config, config1, config2;
    bool exclude_user, exclude_kernel;
};

bool perf_libpfm_encode(const char *name, struct perf_libpfm_event *event);
/* Offers the events of this machine's PMUs as spelling suggestions. */
void perf_libpfm_offer(struct text_nearest *nearest);
