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
/* Whether it has the events of this CPU's model, and not only those that all of a vendor's CPUs share. */
bool perf_libpfm_knows_cpu(void);
bool perf_libpfm_has_unit_mask(const char *event, char letter);

/* Gives each event of this machine's core PMUs, or each of its unit masks. `found` may not use libpfm4. */
typedef void perf_libpfm_fn(void *context, const char *name, const char *description);
void perf_libpfm_list(perf_libpfm_fn *found, void *context);
