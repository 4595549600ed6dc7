#include <errno.h>
#include <math.h>

#include "base/text.h"
#include "count.pb-c.h"
#include "wire/count_codec.h"

static Vmperf__Watch__Event **encode_events(struct wire_arena *arena, const event_spec_vec *events)
{
    Vmperf__Watch__Event **items =
        wire_allocate_messages(arena, &vmperf__watch__event__descriptor, events->count);
    for (size_t i = 0; i < events->count; i++) {
        items[i]->name = events->items[i].name;
        items[i]->group = events->items[i].group;
    }
    return items;
}

void count_encode_watch(const struct watch *watch, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__Watch message = VMPERF__WATCH__INIT;
    message.no_inherit = watch->no_inherit;
    message.per_process = watch->per_process;
    message.per_thread = watch->per_thread;
    message.children = watch->children;
    message.waits = watch->waits;
    message.overhead_ppm = watch->overhead_ppm;
    message.pids_as_of_ns = watch->pids_as_of_ns;
    message.selectors =
        wire_allocate_messages(&arena, &vmperf__watch__selector__descriptor, watch->selectors.count);
    VEC_EACH(selector, &watch->selectors) {
        Vmperf__Watch__Selector *item = message.selectors[message.n_selectors++];
        item->kind = (Vmperf__Watch__Selector__Kind)selector->kind;
        item->argument = wire_text(selector->argument);
        item->only_peers = selector->only_peers;
    }
    message.events = encode_events(&arena, &watch->events);
    message.n_events = watch->events.count;
    wire_pack(&message.base, bytes);
}

static int cannot_follow(struct error *error)
{
    if (error)
        error->code = ENOTSUP;
    return -1;
}

static int decode_selector(const Vmperf__Watch__Selector *message, struct watch *watch, struct error *error)
{
    if ((uint32_t)message->kind >= TARGET_KIND_COUNT)
        return error_set(error, "this agent does not know one of the selectors; upgrade it");
    char argument[SELECTOR_ARGUMENT_SIZE] = "";
    if (message->argument.len >= sizeof argument)
        return error_set(error, "a selector is longer than %zu bytes", sizeof argument - 1);
    if (message->argument.len)
        memcpy(argument, message->argument.data, message->argument.len);
    if (watch_add_selector(watch, (enum target_kind)message->kind, argument, error) < 0)
        return -1;
    watch->selectors.items[watch->selectors.count - 1].name[0] = '\0';
    watch->selectors.items[watch->selectors.count - 1].only_peers = message->only_peers;
    return 0;
}

static int decode_watch(const Vmperf__Watch *message, struct watch *watch, struct error *error)
{
    if (message->n_selectors > WATCH_TARGETS_MAX || message->n_events > WATCH_EVENTS_MAX)
        return error_set(error, "this agent counts at most %d events in %d targets", WATCH_EVENTS_MAX,
                         WATCH_TARGETS_MAX);
    watch->no_inherit = message->no_inherit;
    watch->per_process = message->per_process;
    watch->per_thread = message->per_thread;
    watch->children = message->children;
    watch->waits = MIN(message->waits, (uint32_t)WAITS_WITH_HOT_FUNCTIONS);
    watch->overhead_ppm = MIN(message->overhead_ppm, 1000000);
    watch->pids_as_of_ns = message->pids_as_of_ns;
    for (size_t i = 0; i < message->n_selectors; i++)
        if (decode_selector(message->selectors[i], watch, error) < 0)
            return -1;
    for (size_t i = 0; i < message->n_events; i++) {
        struct event_spec *event = VEC_ADD(&watch->events);
        event->group = message->events[i]->group;
        if (!TEXT_CLEAN(event->name, message->events[i]->name) || !event->name[0])
            return error_set(error, "an event's name is empty or longer than %d bytes", EVENT_NAME_SIZE - 1);
    }
    return watch_check_targets(watch, error);
}

int count_decode_watch(struct wire_bytes bytes, struct watch *watch, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__Watch *message = wire_unpack(&arena, &vmperf__watch__descriptor, bytes, error);
    if (!message)
        return -1;
    if (decode_watch(message, watch, error) == 0)
        return 0;
    watch_deinit(watch);
    return cannot_follow(error);
}

void count_encode_watch_reply(const struct watch_reply *reply, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__WatchReply message = VMPERF__WATCH_REPLY__INIT;
    message.time_ns = reply->time_ns;
    message.follows_threads = true;
    message.nearest = wire_allocate(&arena, reply->hints.count, sizeof *message.nearest);
    VEC_EACH(hint, &reply->hints)
        message.nearest[message.n_nearest++] = wire_text(hint->nearest);
    message.events =
        wire_allocate_messages(&arena, &vmperf__watch_reply__support__descriptor, reply->events.count);
    VEC_EACH(event, &reply->events) {
        Vmperf__WatchReply__Support *item = message.events[message.n_events++];
        item->status = (Vmperf__EventStatus)event->status;
        item->unknown = event->unknown;
        item->hardware = event->hardware;
        item->detail = wire_text(event->detail);
        item->model_specific = event->model_specific;
        item->has_own_cause = event->has_own_cause;
        item->scale = event->unit.scale;
        item->unit = wire_text(event->unit.name);
    }
    message.expanded = encode_events(&arena, &reply->expanded);
    message.n_expanded = reply->expanded.count;
    wire_pack(&message.base, bytes);
}

static bool was_asked_for(const struct watch *watch, const char *name)
{
    VEC_EACH(asked, &watch->events)
        if (text_equal(asked->name, name) || event_name_matches(asked->name, name))
            return true;
    return false;
}

/* An agent may replace only patterns, and only with events that they match. */
static int decode_expanded(const Vmperf__WatchReply *message, const struct watch *watch,
                           event_spec_vec *events, struct error *error)
{
    char key[EVENT_NAME_SIZE];
    for (size_t i = 0; i < message->n_expanded; i++) {
        struct event_spec event = {.group = message->expanded[i]->group};
        bool fits = TEXT_CLEAN(event.name, message->expanded[i]->name) && i < WATCH_EVENTS_MAX;
        event_name_key(event.name, key);
        if (!fits || !was_asked_for(watch, event.name) || event_specs_find(events, key))
            return error_set(error, "it answered for an event that was not asked for");
        VEC_PUSH(events, event);
    }
    VEC_EACH(asked, &watch->events) {
        event_name_key(asked->name, key);
        if (events->count && !event_name_is_pattern(asked->name) && !event_specs_find(events, key))
            return error_set(error, "it left out the event \"%s\"", key);
    }
    return 0;
}

int count_decode_watch_reply(struct wire_bytes bytes, const struct watch *watch, struct watch_reply *reply,
                             struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__WatchReply *message = wire_unpack(&arena, &vmperf__watch_reply__descriptor, bytes, error);
    if (!message)
        return -1;
    size_t wanted = message->n_expanded ? message->n_expanded : watch->events.count;
    if (watch->children && !message->follows_threads)
        return error_set(error, "it has ignored --children; upgrade the agent");
    if (message->n_events != wanted)
        return error_set(error, "it answered for %zu events, not %zu", message->n_events, wanted);
    if (decode_expanded(message, watch, &reply->expanded, error) < 0) {
        watch_reply_deinit(reply);
        return -1;
    }
    reply->time_ns = message->time_ns;
    for (size_t i = 0; i < MIN(message->n_nearest, watch->selectors.count); i++) {
        struct selector_hint *hint = VEC_ADD(&reply->hints);
        wire_clean_text(hint->nearest, sizeof hint->nearest, message->nearest[i]);
    }
    for (size_t i = 0; i < message->n_events; i++) {
        struct event_support *event = VEC_ADD(&reply->events);
        event->status = event_status_of_reading((uint32_t)message->events[i]->status);
        event->unknown = message->events[i]->unknown;
        event->hardware = message->events[i]->hardware;
        wire_clean_text(event->detail, sizeof event->detail, message->events[i]->detail);
        event->model_specific = message->events[i]->model_specific;
        event->has_own_cause = message->events[i]->has_own_cause;
        double scale = message->events[i]->scale;
        event->unit.scale = isfinite(scale) && scale > 0 ? scale : 0;
        wire_clean_text(event->unit.name, sizeof event->unit.name, message->events[i]->unit);
    }
    return 0;
}
