/* This host's facts about its PMU and KVM. The broker gathers them, and one probe serves all guests for a
 * while. */
#pragma once

#include "privsep/broker.h"

struct host_probe;

/* `request` is what to probe in place of cycles and instructions, or NULL. */
void host_probe_plan(struct broker_plan *plan, const struct probe_request *request);
struct host_probe *host_probe_create(struct broker *broker);
/* NULL is ignored. */
void host_probe_destroy(struct host_probe *probe);

/* The facts of the last probe, however old; or NULL if there was none or it failed. */
const struct host_facts *host_probe_facts(const struct host_probe *probe);
/* Why the last probe failed. */
const struct error *host_probe_failure(const struct host_probe *probe);
/* Makes the next host_probe_refresh probe again. */
void host_probe_expire(struct host_probe *probe);

/*
 * Returns false if recent facts of this depth are there already. Otherwise it starts a probe, and `done` is
 * called from the loop when that has ended.
 */
bool host_probe_refresh(struct host_probe *probe, enum host_depth depth, void (*done)(void *context),
                        void *context);
/* Cancels the callbacks that have this context. */
void host_probe_forget(struct host_probe *probe, const void *context);
