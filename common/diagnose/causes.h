/*
 * For each kind of problem, writes the cause that the facts show, and its fix. A cause that they do not prove
 * is worded as a possibility. Each function also sets the status; the platform must already be set. Private
 * to diagnose/.
 */
#pragma once

#include "diagnose/rules.h"

/* `event` is NULL when even software events are refused. */
void causes_denied(const struct facts *facts, const struct event_facts *event, struct diagnosis *diagnosis);
void causes_no_perf_events(struct diagnosis *diagnosis);
void causes_absent(const struct facts *facts, struct diagnosis *diagnosis);
/* `event` may be NULL for one that was not probed. */
void causes_missing_event(const struct facts *facts, const struct event_facts *event,
                          struct diagnosis *diagnosis);

/* Each returns whether the host's facts rule out a vPMU, and if so fills in the diagnosis. */
bool causes_host_has_no_pmu(const struct facts *facts, struct diagnosis *diagnosis);
bool causes_host_gives_none(const struct facts *facts, struct diagnosis *diagnosis);
bool causes_vmm_gives_none(const struct facts *facts, struct diagnosis *diagnosis);

void causes_miscounting(const struct facts *facts, const struct event_facts *event,
                        struct diagnosis *diagnosis);
void causes_other_cpu_model(const struct facts *facts, const struct event_facts *event,
                            struct diagnosis *diagnosis);
void causes_dead_counters(const struct facts *facts, struct diagnosis *diagnosis);
void causes_too_few_counters(const struct facts *facts, int64_t wanted, struct diagnosis *diagnosis);
void causes_busy(const struct facts *facts, const struct event_facts *event, struct diagnosis *diagnosis);
/* Whether the host's own probe found no free counter. */
bool causes_host_is_busy(const struct facts *facts);

/* Sets the status, the reason and the cause. */
void causes_set(struct diagnosis *diagnosis, enum vpmu_status status, const char *reason, const char *format,
                ...) PRINTF_LIKE(4);
