#include "collect/agents/link.h"

#include <errno.h>

#include "base/text.h"
#include "collect/agents/connect.h"
#include "io/loop.h"
#include "io/stream.h"

enum {
    CALLS_MAX = 32,
    /*
     * Silence is counted in beats of a timer, not in time, so that a collector that was itself stopped or
     * blocked does not blame the agent. The first beat comes later than the next tick usually does.
     */
    FIRST_BEAT_MS = 1500,
    BEAT_MS = 1000,
    USUAL_SILENT_BEATS = 5,
    REDIAL_FIRST_MS = 100,
    REDIAL_MAX_MS = 3000,
    /* An agent that refuses or misbehaves will most likely do so again. */
    REDIAL_AFTER_FAULT_FIRST_MS = 1000,
    REDIAL_AFTER_FAULT_MAX_MS = 30000,
    /* A connection that lasted this long starts the waits afresh. */
    STABLE_MS = 1000,
};

struct waiting_call {
    uint64_t id;
    link_reply_fn *reply; /* NULL once forgotten, and for heartbeats */
    void *context;
};

struct link {
    uv_loop_t *loop;
    struct link_hooks hooks;
    bool redial;
    uv_timer_t *timer; /* the next dial while there is no socket; else the next beat */
    struct connect *connecting;
    struct stream *stream;
    struct hello *hello; /* the agent's, while it is connected */
    unsigned silent_beats;
    uint64_t allowed_silence_ms; /* for this connection, where that is more than the usual */
    uint64_t connected_at_ms, redial_ms;
    uint64_t last_id;
    VEC(struct waiting_call) calls;
    bool settled;
    enum agent_status status;
    char detail[sizeof((struct error *)0)->text];
};

static void dial(uv_timer_t *timer);

static void set_status(struct link *link, enum agent_status status)
{
    bool changed = !link->settled || status != link->status;
    link->settled = true;
    link->status = status;
    if (changed)
        link->hooks.changed(link->hooks.context);
}

static void close_socket(struct link *link)
{
    connect_cancel(link->connecting);
    stream_destroy(link->stream);
    free(link->hello);
    link->connecting = NULL;
    link->stream = NULL;
    link->hello = NULL;
    link->allowed_silence_ms = 0;
    uv_timer_stop(link->timer);
}

static void fail_calls(struct link *link)
{
    struct error failure = {.code = ENOTCONN};
    TEXT_COPY(failure.text, link->detail);
    while (link->calls.count) {
        struct waiting_call call = link->calls.items[0];
        VEC_REMOVE(&link->calls, 0);
        if (call.reply)
            call.reply(call.context, NULL, &failure);
    }
}

static void drop(struct link *link, enum agent_status status, const char *detail, bool faulty)
{
    if (link->hello && !faulty && uv_now(link->loop) - link->connected_at_ms >= STABLE_MS)
        link->redial_ms = 0;
    link->redial_ms = MAX(link->redial_ms * 2, faulty ? REDIAL_AFTER_FAULT_FIRST_MS : REDIAL_FIRST_MS);
    link->redial_ms = MIN(link->redial_ms, faulty ? REDIAL_AFTER_FAULT_MAX_MS : REDIAL_MAX_MS);
    close_socket(link);
    if (link->redial)
        uv_timer_start(link->timer, dial, link->redial_ms, 0);

    /* An agent that was there and cannot be reached is lost, for as long as that lasts. */
    if (status == AGENT_UNREACHABLE && (link->status == AGENT_CONNECTED || link->status == AGENT_LOST))
        status = AGENT_LOST;
    TEXT_COPY(link->detail, detail);
    set_status(link, status);
    fail_calls(link);
}

void link_fail(struct link *link, enum agent_status status, const char *detail)
{
    if (link->stream)
        drop(link, status, detail, true);
}

static void drop_for_fault(struct link *link, const char *fault)
{
    char detail[sizeof link->detail];
    TEXT_FORMAT(detail, "it broke the protocol: %s", fault);
    drop(link, link->hello ? AGENT_LOST : AGENT_INCOMPATIBLE, detail, true);
}

static void on_beat(uv_timer_t *timer)
{
    struct link *link = timer->data;
    if (++link->silent_beats >= MAX(link->allowed_silence_ms / BEAT_MS, (uint64_t)USUAL_SILENT_BEATS)) {
        char detail[64];
        TEXT_FORMAT(detail, "it has not answered for %u seconds", link->silent_beats);
        drop(link, AGENT_UNREACHABLE, detail, false);
    } else if (link->silent_beats == 1) {
        link_call(link, METHOD_PING, NULL, NULL, NULL);
    }
}

void link_allow_silence(struct link *link, uint64_t ms)
{
    link->allowed_silence_ms = ms;
}

static void await_sign_of_life(struct link *link)
{
    link->silent_beats = 0;
    uv_timer_start(link->timer, on_beat, FIRST_BEAT_MS, BEAT_MS);
}

static void on_hello(struct link *link, const struct hello *hello)
{
    struct error error;
    if (hello_check_version(hello, "vmperf-agent", "vmperf", &error) < 0) {
        drop(link, AGENT_INCOMPATIBLE, error.text, true);
        return;
    }
    link->hello = memory_copy(hello, sizeof *hello);
    link->connected_at_ms = uv_now(link->loop);
    if (link->hooks.verify)
        link->hooks.verify(link->hooks.context);
    else
        link_admit(link);
}

void link_admit(struct link *link)
{
    link->detail[0] = '\0';
    set_status(link, AGENT_CONNECTED);
}

static void on_reply(struct link *link, const struct envelope *reply)
{
    size_t index = 0;
    while (index < link->calls.count && link->calls.items[index].id != reply->id)
        index++;
    if (index == link->calls.count) {
        drop_for_fault(link, "it answered a call that was not made");
        return;
    }
    struct waiting_call call = link->calls.items[index];
    VEC_REMOVE(&link->calls, index);
    struct error declined = {0};
    TEXT_COPY(declined.text, reply->text);
    if (call.reply)
        call.reply(call.context, reply->text[0] ? NULL : &reply->body, reply->text[0] ? &declined : NULL);
}

static void on_received(void *context, const struct envelope *envelope)
{
    struct link *link = context;
    await_sign_of_life(link);
    if (link->hello && envelope->kind == ENVELOPE_REPLY)
        on_reply(link, envelope);
    else if (!link->hello && envelope->kind == ENVELOPE_HELLO)
        on_hello(link, envelope->hello);
    else if (!link->hello && envelope->kind == ENVELOPE_REFUSAL)
        drop(link, envelope->cause == REFUSAL_VERSION ? AGENT_INCOMPATIBLE : AGENT_REFUSED, envelope->text,
             true);
    else
        drop_for_fault(link, link->hello ? "it sent something other than a reply"
                                         : "it did not start with a hello");
}

static void on_ended(void *context, const struct error *why, bool faulty)
{
    if (faulty)
        drop_for_fault(context, why->text);
    else
        drop(context, AGENT_UNREACHABLE, why->text, false);
}

static void on_connected(void *context, int fd, const struct error *failure)
{
    struct link *link = context;
    link->connecting = NULL;
    struct error error;
    if (!failure)
        link->stream =
            stream_create(link->loop, fd, &(struct stream_hooks){link, on_received, on_ended}, &error);
    if (!link->stream) {
        drop(link, AGENT_UNREACHABLE, failure ? failure->text : error.text, false);
        return;
    }
    struct hello hello;
    hello_init(&hello);
    stream_send(link->stream, &(struct envelope){.kind = ENVELOPE_HELLO, .hello = &hello});
}

static void dial(uv_timer_t *timer)
{
    struct link *link = timer->data;
    link->hooks.dial(link->hooks.context);
}

void link_dial_now(struct link *link)
{
    link->redial_ms = 0;
    if (!link->connecting && !link->stream && uv_is_active((uv_handle_t *)link->timer))
        uv_timer_start(link->timer, dial, 0, 0);
}

void link_dialled(struct link *link, int fd, uint32_t hybrid_port, const struct error *failure)
{
    struct error error;
    if (fd >= 0)
        link->connecting = connect_start(link->loop, fd, hybrid_port, on_connected, link, &error);
    if (link->connecting)
        await_sign_of_life(link);
    else
        drop(link, AGENT_UNREACHABLE, fd < 0 ? failure->text : error.text, false);
}

struct link *link_create(uv_loop_t *loop, const struct link_hooks *hooks, bool redial)
{
    struct link *link = NEW(struct link);
    *link = (struct link){.loop = loop, .hooks = *hooks, .redial = redial, .status = AGENT_UNREACHABLE};
    TEXT_COPY(link->detail, "it has not answered in time");
    link->timer = loop_timer_create(loop, link);
    uv_timer_start(link->timer, dial, 0, 0);
    return link;
}

void link_destroy(struct link *link)
{
    if (!link)
        return;
    close_socket(link);
    TEXT_COPY(link->detail, "the connection was closed");
    fail_calls(link);
    loop_handle_destroy(link->timer);
    VEC_FREE(&link->calls);
    free(link);
}

enum agent_status link_status(const struct link *link)
{
    return link->status;
}

const char *link_detail(const struct link *link)
{
    return link->detail;
}

bool link_is_greeted(const struct link *link)
{
    return link->hello != NULL;
}

const char *link_boot(const struct link *link)
{
    return link->hello ? link->hello->boot : "";
}

bool link_offers(const struct link *link, const char *method)
{
    return link->hello && hello_offers(link->hello, method);
}

int link_call(struct link *link, const char *method, const byte_vec *request, link_reply_fn *reply,
              void *context)
{
    if (!link->hello || link->calls.count >= CALLS_MAX)
        return -1;
    struct envelope call = {.kind = ENVELOPE_CALL, .id = ++link->last_id, .body = wire_bytes_of(request)};
    TEXT_COPY(call.method, method);
    *VEC_ADD(&link->calls) = (struct waiting_call){call.id, reply, context};
    stream_send(link->stream, &call);
    return 0;
}

void link_forget(struct link *link, const void *context)
{
    VEC_EACH(call, &link->calls)
        if (call->context == context)
            call->reply = NULL;
}
