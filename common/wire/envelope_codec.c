#include "wire/envelope_codec.h"

#include "base/command.h"
#include "base/text.h"
#include "envelope.pb-c.h"
#include "wire/frame.h"

void envelope_encode(const struct envelope *envelope, byte_vec *bytes)
{
    Vmperf__Envelope message = VMPERF__ENVELOPE__INIT;
    Vmperf__Hello hello = VMPERF__HELLO__INIT;
    Vmperf__Refusal refusal = VMPERF__REFUSAL__INIT;
    Vmperf__Call call = VMPERF__CALL__INIT;
    Vmperf__Reply reply = VMPERF__REPLY__INIT;
    char *methods[HELLO_METHODS_MAX];
    ProtobufCBinaryData body = {envelope->body.size, (uint8_t *)envelope->body.data};

    switch (envelope->kind) {
    case ENVELOPE_HELLO:
        hello.oldest_version = envelope->hello->oldest_version;
        hello.newest_version = envelope->hello->newest_version;
        hello.software = envelope->hello->software;
        hello.boot = envelope->hello->boot;
        hello.methods = methods;
        for (; hello.n_methods < envelope->hello->method_count; hello.n_methods++)
            methods[hello.n_methods] = envelope->hello->methods[hello.n_methods];
        message.content_case = VMPERF__ENVELOPE__CONTENT_HELLO;
        message.hello = &hello;
        break;
    case ENVELOPE_REFUSAL:
        refusal.cause = (Vmperf__Refusal__Cause)envelope->cause;
        refusal.text = (char *)envelope->text;
        message.content_case = VMPERF__ENVELOPE__CONTENT_REFUSAL;
        message.refusal = &refusal;
        break;
    case ENVELOPE_CALL:
        call.id = envelope->id;
        call.method = (char *)envelope->method;
        call.body = body;
        message.content_case = VMPERF__ENVELOPE__CONTENT_CALL;
        message.call = &call;
        break;
    case ENVELOPE_REPLY:
        reply.id = envelope->id;
        reply.body = body;
        reply.declined = (char *)envelope->text;
        message.content_case = VMPERF__ENVELOPE__CONTENT_REPLY;
        message.reply = &reply;
        break;
    case ENVELOPE_UNKNOWN:
        break;
    }
    frame_pack(&message.base, bytes);
}

static struct hello *decode_hello(struct wire_arena *arena, const Vmperf__Hello *message)
{
    struct hello *hello = wire_allocate(arena, 1, sizeof *hello);
    hello->oldest_version = message->oldest_version;
    hello->newest_version = message->newest_version;
    TEXT_CLEAN(hello->software, message->software);
    TEXT_CLEAN(hello->boot, message->boot);
    hello->method_count = MIN(message->n_methods, (size_t)HELLO_METHODS_MAX);
    for (size_t i = 0; i < hello->method_count; i++)
        TEXT_CLEAN(hello->methods[i], message->methods[i]);
    return hello;
}

int envelope_decode(struct wire_arena *arena, struct wire_bytes frame, struct envelope *envelope,
                    struct error *error)
{
    const Vmperf__Envelope *message = wire_unpack(arena, &vmperf__envelope__descriptor, frame, error);
    if (!message)
        return -1;
    *envelope = (struct envelope){0};
    switch (message->content_case) {
    case VMPERF__ENVELOPE__CONTENT_HELLO:
        envelope->kind = ENVELOPE_HELLO;
        envelope->hello = decode_hello(arena, message->hello);
        break;
    case VMPERF__ENVELOPE__CONTENT_REFUSAL:
        envelope->kind = ENVELOPE_REFUSAL;
        if ((uint32_t)message->refusal->cause <= REFUSAL_TOO_MANY)
            envelope->cause = (enum refusal_cause)message->refusal->cause;
        TEXT_CLEAN(envelope->text, message->refusal->text);
        break;
    case VMPERF__ENVELOPE__CONTENT_CALL:
        envelope->kind = ENVELOPE_CALL;
        envelope->id = message->call->id;
        envelope->body = (struct wire_bytes){message->call->body.data, message->call->body.len};
        TEXT_CLEAN(envelope->method, message->call->method);
        break;
    case VMPERF__ENVELOPE__CONTENT_REPLY:
        envelope->kind = ENVELOPE_REPLY;
        envelope->id = message->reply->id;
        envelope->body = (struct wire_bytes){message->reply->body.data, message->reply->body.len};
        TEXT_CLEAN(envelope->text, message->reply->declined);
        break;
    default:
        break;
    }
    return 0;
}

void hello_init(struct hello *hello)
{
    *hello = (struct hello){.oldest_version = PROTOCOL_OLDEST, .newest_version = PROTOCOL_NEWEST};
    TEXT_COPY(hello->software, command_version());
}

bool hello_offers(const struct hello *hello, const char *method)
{
    for (size_t i = 0; i < hello->method_count; i++)
        if (text_equal(hello->methods[i], method))
            return true;
    return false;
}

int hello_check_version(const struct hello *peer, const char *peer_name, const char *own_name,
                        struct error *error)
{
    if (MAX(peer->oldest_version, PROTOCOL_OLDEST) <= MIN(peer->newest_version, PROTOCOL_NEWEST))
        return 0;
    return error_set(error, "%s %s speaks protocol %u to %u, and %s %s speaks %d to %d", peer_name,
                     peer->software, peer->oldest_version, peer->newest_version, own_name, command_version(),
                     PROTOCOL_OLDEST, PROTOCOL_NEWEST);
}
