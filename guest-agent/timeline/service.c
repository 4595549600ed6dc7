#include "timeline/service.h"

#include "timeline/beacon.h"
#include "timeline/recorder.h"
#include "wire/timeline_codec.h"

struct timeline_peer {
    struct peer *peer;
    struct switch_recorder *recorder; /* NULL until a timeline is asked for */
};

static void handle_beacon(void *state, struct call call, struct wire_bytes bytes)
{
    (void)state;
    struct beacon_request request;
    struct error error;
    if (timeline_decode_beacon_request(bytes, &request, &error) < 0) {
        call_reject(call, &error);
        return;
    }
    struct beacon_reply reply = {0};
    byte_vec body = {0};
    beacon_answer(&request, &reply);
    timeline_encode_beacon_reply(&reply, &body);
    call_reply(call, &body);
    VEC_FREE(&body);
    VEC_FREE(&reply.stamps);
}

static void handle_timeline(void *state, struct call call, struct wire_bytes bytes)
{
    (void)bytes;
    struct timeline_peer *self = state;
    struct error error;
    if (!self->recorder)
        self->recorder = switch_recorder_create(self->peer, &error);
    if (!self->recorder) {
        call_decline(call, error.text);
        return;
    }
    byte_vec body = {0};
    switch_recorder_take(self->recorder, &body);
    call_reply(call, &body);
    VEC_FREE(&body);
}

static void *open_peer(void *shared, struct peer *peer)
{
    (void)shared;
    struct timeline_peer *self = NEW(struct timeline_peer);
    self->peer = peer;
    return self;
}

static void close_peer(void *state)
{
    struct timeline_peer *self = state;
    switch_recorder_destroy(self->recorder);
    free(self);
}

static const struct method methods[] = {
    {METHOD_BEACON, handle_beacon},
    {METHOD_TIMELINE, handle_timeline},
    {NULL, NULL},
};

const struct service timeline_service = {
    .methods = methods, .peer_open = open_peer, .peer_close = close_peer};
