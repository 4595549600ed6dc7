/*
 * The PMUs that sysfs describes under `devices`: their terms and their aliases. Errors have the codes of
 * perf_encode, and `error` is not NULL. Private to perf/.
 */
#pragma once

#include "perf/event.h"

/* "r01c4" or "r0x1c4". */
bool perf_parse_raw(const char *name, uint64_t *config);

bool perf_pmu_type(const char *devices, const char *pmu, uint32_t *type);
int perf_pmu_explain_unknown(const char *devices, const char *pmu, struct error *error);

/* Fails for what is wrong with "term=1,alias" on every machine. */
int perf_check_terms(const char *terms, struct error *error);
/* Applies such terms to each attribute. If the PMU's `name` is NULL, each attribute's own PMU defines them.
 */
int perf_pmu_apply_terms(const char *devices, const char *name, const char *terms,
                         struct perf_encoding *encoding, struct error *error);

/* Encodes a bare alias on each core PMU that has it, else on the first other PMU. */
bool perf_pmu_find_alias(const char *devices, const char *alias, struct perf_encoding *encoding);
void perf_pmu_offer_aliases(const char *devices, struct text_nearest *nearest);

typedef void perf_alias_fn(void *context, const char *pmu, const char *alias, const char *terms);
void perf_pmu_list_aliases(const char *devices, perf_alias_fn *found, void *context);

/* The types of the CPU's own PMUs, of which a hybrid CPU has several. Returns how many. */
size_t perf_pmu_core_types(const char *devices, uint32_t types[PERF_ENCODING_MAX]);
bool perf_pmu_is_core(const char *devices, uint32_t type);
