#include "server/peer.h"

#include "base/text.h"
#include "io/loop.h"
#include "io/stream.h"

enum {
    HELLO_TIMEOUT_MS = 10 * 1000,
    /* A collector sends a heartbeat every second; this one is hung, or its host is gone. */
    SILENCE_TIMEOUT_MS = 60 * 1000,
};

struct service_state {
    bool open;
    void *state;
};

struct peer {
    struct peer_host *host;
    struct stream *stream;
    uv_timer_t *silence;
    bool greeted;
    struct service_state *states; /* one for each of the host's services */
};

static void send_reply(struct call call, struct wire_bytes body, const char *declined)
{
    struct envelope reply = {.kind = ENVELOPE_REPLY, .id = call.id, .body = body};
    TEXT_CLEAN(reply.text, declined);
    stream_send(call.peer->stream, &reply);
}

void call_reply(struct call call, const byte_vec *body)
{
    if (body && body->count > WIRE_BODY_MAX)
        call_decline(call, "the answer does not fit in a frame");
    else
        send_reply(call, wire_bytes_of(body), "");
}

void call_decline(struct call call, const char *why)
{
    send_reply(call, (struct wire_bytes){0}, why[0] ? why : "declined");
}

void call_reject(struct call call, const struct error *error)
{
    stream_abort(call.peer->stream, error);
}

void *peer_service_state(const struct peer *peer, const struct service *service)
{
    for (size_t i = 0; i < peer->host->services.count; i++)
        if (peer->host->services.items[i].service == service)
            return peer->states[i].state;
    return NULL;
}

uv_loop_t *peer_loop(const struct peer *peer)
{
    return peer->host->loop;
}

static void dispatch(struct peer *peer, const struct envelope *envelope)
{
    struct call call = {peer, envelope->id};
    if (text_equal(envelope->method, METHOD_PING)) {
        call_reply(call, NULL);
        return;
    }
    for (size_t i = 0; i < peer->host->services.count; i++) {
        const struct service_instance *instance = &peer->host->services.items[i];
        for (const struct method *method = instance->service->methods; method->name; method++) {
            if (!text_equal(method->name, envelope->method))
                continue;
            if (!peer->states[i].open)
                peer->states[i] =
                    (struct service_state){true, instance->service->peer_open(instance->shared, peer)};
            method->handle(peer->states[i].state, call, envelope->body);
            return;
        }
    }
    call_decline(call, "this agent has no such method");
}

static void greet(struct peer *peer, const struct hello *hello)
{
    struct error error;
    if (hello_check_version(hello, "vmperf", "vmperf-agent", &error) < 0) {
        struct envelope refusal = {.kind = ENVELOPE_REFUSAL, .cause = REFUSAL_VERSION};
        TEXT_COPY(refusal.text, error.text);
        stream_send(peer->stream, &refusal);
        stream_abort(peer->stream, &error);
        return;
    }
    peer->greeted = true;
    stream_send(peer->stream, &(struct envelope){.kind = ENVELOPE_HELLO, .hello = &peer->host->hello});
}

static void on_silence(uv_timer_t *timer)
{
    struct peer *peer = timer->data;
    if (peer->host->patient)
        return;
    struct error error;
    error_set(&error, "it has gone silent");
    stream_abort(peer->stream, &error);
}

static void on_received(void *context, const struct envelope *envelope)
{
    struct peer *peer = context;
    uv_timer_start(peer->silence, on_silence, SILENCE_TIMEOUT_MS, 0);
    if (!peer->greeted && envelope->kind == ENVELOPE_HELLO) {
        greet(peer, envelope->hello);
    } else if (peer->greeted && envelope->kind == ENVELOPE_CALL) {
        dispatch(peer, envelope);
    } else {
        struct error error;
        error_set(&error, "it sent something other than %s", peer->greeted ? "a call" : "a hello");
        stream_abort(peer->stream, &error);
    }
}

static void on_ended(void *context, const struct error *why, bool faulty)
{
    struct peer *peer = context;
    peer->host->ended(peer->host->context, peer, faulty ? why : NULL);
}

struct peer *peer_create(struct peer_host *host, int fd, struct error *error)
{
    struct peer *peer = NEW(struct peer);
    peer->host = host;
    peer->stream = stream_create(host->loop, fd, &(struct stream_hooks){peer, on_received, on_ended}, error);
    if (!peer->stream) {
        free(peer);
        return NULL;
    }
    peer->states = memory_allocate(host->services.count, sizeof *peer->states);
    peer->silence = loop_timer_create(host->loop, peer);
    uv_timer_start(peer->silence, on_silence, HELLO_TIMEOUT_MS, 0);
    return peer;
}

void peer_destroy(struct peer *peer)
{
    /* In reverse, since a service may lean on one that is listed before it. */
    for (size_t i = peer->host->services.count; i-- > 0;) {
        if (peer->states[i].open)
            peer->host->services.items[i].service->peer_close(peer->states[i].state);
        peer->states[i] = (struct service_state){0};
    }
    loop_handle_destroy(peer->silence);
    stream_destroy(peer->stream);
    free(peer->states);
    free(peer);
}
