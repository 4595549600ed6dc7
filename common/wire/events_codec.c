#include "wire/events_codec.h"

#include "events.pb-c.h"

enum {
    EVENTS_MAX = 20000,
    EVENT_OVERHEAD = 20, /* the most that an event's tags, lengths and numbers take */
};

void events_encode_request(const char *pattern, byte_vec *bytes)
{
    Vmperf__EventsRequest message = VMPERF__EVENTS_REQUEST__INIT;
    message.pattern = wire_text(pattern);
    wire_pack(&message.base, bytes);
}

int events_decode_request(struct wire_bytes bytes, char pattern[EVENT_NAME_SIZE], struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__EventsRequest *message =
        wire_unpack(&arena, &vmperf__events_request__descriptor, bytes, error);
    if (!message)
        return -1;
    wire_clean_text(pattern, EVENT_NAME_SIZE, message->pattern);
    return 0;
}

void events_encode_list(const struct event_list *list, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__EventList message = VMPERF__EVENT_LIST__INIT;
    message.events =
        wire_allocate_messages(&arena, &vmperf__event_list__event__descriptor, list->events.count);
    size_t size = EVENT_OVERHEAD;
    VEC_EACH(event, &list->events) {
        size += strlen(event->name) + strlen(event->kind) + strlen(event->description) + EVENT_OVERHEAD;
        if (size > WIRE_BODY_MAX || message.n_events == EVENTS_MAX)
            break;
        Vmperf__EventList__Event *item = message.events[message.n_events++];
        item->name = event->name;
        item->kind = event->kind;
        item->tried = event->was_tried;
        item->status = event->status;
        item->description = wire_text(event->description);
        item->model_specific = event->is_model_specific;
    }
    message.is_cut = list->is_cut || message.n_events < list->events.count;
    wire_pack(&message.base, bytes);
}

int events_decode_list(struct wire_bytes bytes, struct event_list *list, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__EventList *message = wire_unpack(&arena, &vmperf__event_list__descriptor, bytes, error);
    if (!message)
        return -1;
    if (message->n_events > EVENTS_MAX)
        return error_set(error, "it listed more than %d events", EVENTS_MAX);
    list->is_cut = message->is_cut;
    for (size_t i = 0; i < message->n_events; i++) {
        const Vmperf__EventList__Event *item = message->events[i];
        struct listed_event *event = VEC_ADD(&list->events);
        TEXT_CLEAN(event->name, item->name);
        TEXT_CLEAN(event->kind, item->kind);
        event->was_tried = item->tried;
        event->status =
            item->status < EVENT_STATUS_COUNT ? (enum event_status)item->status : EVENT_NOT_COUNTED;
        event->is_model_specific = item->model_specific;
        wire_clean_text(event->description, sizeof event->description, item->description);
    }
    return 0;
}
