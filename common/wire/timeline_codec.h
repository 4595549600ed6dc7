/*
 * The methods of proto/timeline.proto. Encoders append; decoders fill an empty value, and leave it empty if
 * they fail.
 */
#pragma once

#include "model/timeline.h"
#include "wire/wire.h"

#define METHOD_BEACON "beacon"
#define METHOD_TIMELINE "timeline"

enum {
    /* The slots of --top may be reassigned within one timeline. */
    TIMELINE_TARGETS_MAX = 4 * WATCH_TARGETS_MAX
};

void timeline_encode_beacon_request(const struct beacon_request *request, byte_vec *bytes);
int timeline_decode_beacon_request(struct wire_bytes bytes, struct beacon_request *request,
                                   struct error *error);

void timeline_encode_beacon_reply(const struct beacon_reply *reply, byte_vec *bytes);
int timeline_decode_beacon_reply(struct wire_bytes bytes, struct beacon_reply *reply, struct error *error);

void timeline_encode(const struct timeline *timeline, byte_vec *bytes);
/* Names the targets from the watch. One that the watch does not have gets an empty name. */
int timeline_decode(struct wire_bytes bytes, const struct watch *watch, struct timeline *timeline,
                    struct error *error);
