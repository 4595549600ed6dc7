#include "server/peer.h"

#include "base/text.h"
#include "io/loop.h"
#include "io/stream.h"

enum {
    HELLO_TIMEOUT_MS = 10 * 1000,
    /* A collector sends a heartbeat every second. After this long, it is hung or its host is gone. */
    IDLE_TIMEOUT_MS = 60 * 1000,
};

struct service_state {
    bool open;
    void *state;
};

struct peer {
    struct peer_context *shared;
    struct stream *stream;
    uv_timer_t *idle_timer;
    bool hello_received;
    struct service_state *states; /* one for each service */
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
    for (size_t i = 0; i < peer->shared->services.count; i++)
        if (peer->shared->services.items[i].service == service)
            return peer->states[i].state;
    return NULL;
}

uv_loop_t *peer_loop(const struct peer *peer)
{
    return peer->shared->loop;
}

static void dispatch(struct peer *peer, const struct envelope *envelope)
{
    struct call call = {peer, envelope->id};
    if (text_equal(envelope->method, METHOD_PING)) {
        call_reply(call, NULL);
        return;
    }
    for (size_t i = 0; i < peer->shared->services.count; i++) {
        const struct service_instance *instance = &peer->shared->services.items[i];
        for (const struct method *method = instance->service->methods; method->name; method++) {
            if (!text_equal(method->name, envelope->method))
                continue;
            if (!peer->states[i].open && instance->service->peer_open)
                peer->states[i] =
                    (struct service_state){true, instance->service->peer_open(instance->shared, peer)};
            method->handle(peer->states[i].state, call, envelope->body);
            return;
        }
    }
    call_decline(call, "this agent has no such method");
}

static void handle_hello(struct peer *peer, const struct hello *hello)
{
    struct error error;
    if (hello_check_version(hello, "vmperf", "vmperf-agent", &error) < 0) {
        struct envelope refusal = {.kind = ENVELOPE_REFUSAL, .cause = REFUSAL_VERSION};
        TEXT_COPY(refusal.text, error.text);
        stream_send(peer->stream, &refusal);
        stream_abort(peer->stream, &error);
        return;
    }
    peer->hello_received = true;
    stream_send(peer->stream, &(struct envelope){.kind = ENVELOPE_HELLO, .hello = &peer->shared->hello});
}

static void on_idle_timeout(uv_timer_t *timer)
{
    struct peer *peer = timer->data;
    if (peer->shared->no_idle_timeout)
        return;
    struct error error;
    error_set(&error, "it has gone silent");
    stream_abort(peer->stream, &error);
}

static void on_received(void *context, const struct envelope *envelope)
{
    struct peer *peer = context;
    uv_timer_start(peer->idle_timer, on_idle_timeout, IDLE_TIMEOUT_MS, 0);
    if (!peer->hello_received && envelope->kind == ENVELOPE_HELLO) {
        handle_hello(peer, envelope->hello);
    } else if (peer->hello_received && envelope->kind == ENVELOPE_CALL) {
        dispatch(peer, envelope);
    } else {
        struct error error;
        error_set(&error, "it sent something other than %s", peer->hello_received ? "a call" : "a hello");
        stream_abort(peer->stream, &error);
    }
}

static void on_ended(void *context, const struct error *why, bool faulty)
{
    struct peer *peer = context;
    peer->shared->ended(peer->shared->context, peer, faulty ? why : NULL);
}

struct peer *peer_create(struct peer_context *shared, int fd, struct error *error)
{
    struct peer *peer = NEW(struct peer);
    peer->shared = shared;
    peer->stream =
        stream_create(shared->loop, fd, &(struct stream_hooks){peer, on_received, on_ended}, error);
    if (!peer->stream) {
        free(peer);
        return NULL;
    }
    peer->states = memory_allocate(shared->services.count, sizeof *peer->states);
    peer->idle_timer = loop_timer_create(shared->loop, peer);
    uv_timer_start(peer->idle_timer, on_idle_timeout, HELLO_TIMEOUT_MS, 0);
    return peer;
}

void peer_destroy(struct peer *peer)
{
    /* In reverse order, because a service may depend on one that is listed before it. */
    for (size_t i = peer->shared->services.count; i-- > 0;) {
        if (peer->states[i].open)
            peer->shared->services.items[i].service->peer_close(peer->states[i].state);
        peer->states[i] = (struct service_state){0};
    }
    loop_handle_destroy(peer->idle_timer);
    stream_destroy(peer->stream);
    free(peer->states);
    free(peer);
}
