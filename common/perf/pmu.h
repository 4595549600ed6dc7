/* The PMUs that sysfs describes under `devices`: their terms and their aliases. Private to perf/. */
#pragma once

#include "base/text.h"
#include "perf/event.h"

/* "pmu/term=1,alias/". Errors have the codes of perf_encode, and `error` is not NULL. */
int perf_pmu_encode(const char *devices, const char *name, struct perf_event_attr *attr, struct error *error);

/* Encodes a bare alias on each core PMU that has it, else on the first other PMU. Returns how many. */
size_t perf_pmu_find_alias(const char *devices, const char *alias,
                           struct perf_event_attr attrs[PERF_ENCODING_MAX]);
void perf_pmu_offer_aliases(const char *devices, struct text_nearest *nearest);

/* The types of the CPU's own PMUs, of which a hybrid CPU has several. Returns how many. */
size_t perf_pmu_core_types(const char *devices, uint32_t types[PERF_ENCODING_MAX]);
bool perf_pmu_is_core(const char *devices, uint32_t type);
