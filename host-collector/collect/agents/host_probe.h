/* This host's facts, which the privileged process gathers when they are first needed. */
#pragma once

#include "model/facts.h"
#include "privsep/broker.h"

struct verdict_source;

/* Adds its service to the plan: call it before broker_create. */
struct verdict_source *verdict_source_create(struct broker_plan *plan);
void verdict_source_destroy(struct verdict_source *source);

/* What to probe on the host in place of cycles and instructions. Call it before broker_create too. */
void verdict_source_set_request(struct verdict_source *source, const struct probe_request *request);

enum host_depth {
    HOST_DEPTH_PMU,  /* the probe and KVM's settings */
    HOST_DEPTH_FULL, /* also who holds counters, vhost-vsock and the tracepoints */
};

/* In this process, with its own rights. */
int verdict_gather_host(const struct probe_request *request, enum host_depth depth, struct host_facts *host,
                        struct error *error);

/* Valid until the next call. One gathering serves for some seconds, however many guests ask. */
const struct host_facts *verdict_source_facts(struct verdict_source *source, struct broker *broker,
                                              enum host_depth depth, struct error *error);
