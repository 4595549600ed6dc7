/*
 * Asking an agent for beacons, and watching for them on the host. A beacon that is seen proves which VM the
 * agent is in. One that is not seen proves nothing: there are none on arm64, without the right to trace, or
 * from a confidential VM.
 */
#pragma once

#include "collect/agents/link.h"
#include "model/timeline.h"
#include "privsep/broker.h"

struct beacons;

void beacons_plan(struct broker_plan *plan);
/* It opens nothing until it is first needed. */
struct beacons *beacons_create(struct broker *broker);
/* No probe may be under way. */
void beacons_destroy(struct beacons *beacons);

/* Has the broker open the tracepoint, and calls `tried` afterwards. Returns false if there is nothing to try.
 */
bool beacons_open(struct beacons *beacons, void (*tried)(void *context), void *context);

/* Whether this host can see beacons. */
bool beacons_are_visible(const struct beacons *beacons);
/* Keeps watching between probes, for a user that sends many. */
void beacons_keep_watching(struct beacons *beacons);

struct beacon_sighting {
    size_t index; /* into the reply's stamps, if the agent is honest */
    uint32_t pid, tid;
    uint64_t time_ns;
};

/* Set the first two fields, and zero the rest. It must not move while it is under way. */
struct beacon_probe {
    /* With a NULL failure the results below are valid, until this returns or sends the probe again. */
    void (*done)(void *context, const struct error *failure);
    void *context;

    uint64_t sent_ns, received_ns; /* CLOCK_MONOTONIC_RAW */
    struct beacon_reply reply;
    VEC(struct beacon_sighting) sightings;

    struct beacons *beacons; /* NULL unless it is under way */
    struct link *link;
    uint64_t nonce;
};

/* Returns -1, with no callback, if the call cannot be sent. A malformed answer ends the connection. */
int beacon_probe_send(struct beacon_probe *probe, struct beacons *beacons, struct link *link, bool every_cpu);
/* Also cancels it, if it is under way. It can be sent again. */
void beacon_probe_deinit(struct beacon_probe *probe);

/* Whether that process was seen to know the whole nonce. */
bool beacon_probe_came_from(const struct beacon_probe *probe, uint32_t pid);
