/* Answers "events" calls in a pool thread, one at a time for each collector. */
#include "check/check.h"
#include "probe/survey.h"
#include "system/pmu_counters.h"
#include "wire/events_codec.h"

struct events_peer {
    bool is_running, is_closed;
    struct call call;
    /* While it is running, the pool's thread owns these. */
    uv_work_t work;
    char pattern[EVENT_NAME_SIZE];
    bool is_crowded, has_failed;
    byte_vec answer;
    struct error failure;
};

static void survey_in_thread(uv_work_t *work)
{
    struct events_peer *client = work->data;
    struct event_list list = {0};
    client->has_failed = survey_events(client->pattern, client->is_crowded, &list, &client->failure) < 0;
    events_encode_list(&list, &client->answer);
    VEC_FREE(&list.events);
}

static void after_survey(uv_work_t *work, int status)
{
    (void)status;
    struct events_peer *client = work->data;
    client->is_running = false;
    if (!client->is_closed && client->has_failed)
        call_decline(client->call, client->failure.text);
    else if (!client->is_closed)
        call_reply(client->call, &client->answer);
    VEC_FREE(&client->answer);
    if (client->is_closed)
        free(client);
}

static void handle_events(void *state, struct call call, struct wire_bytes request)
{
    struct events_peer *client = state;
    struct error error;
    if (client->is_running) {
        call_decline(call, "events are being tried already");
    } else if (events_decode_request(request, client->pattern, &error) < 0) {
        call_reject(call, &error);
    } else {
        client->call = call;
        client->is_crowded = pmu_counters_are_crowded(1);
        client->is_running = true;
        client->work.data = client;
        uv_queue_work(peer_loop(call.peer), &client->work, survey_in_thread, after_survey);
    }
}

static void *peer_open(void *shared, struct peer *peer)
{
    (void)shared, (void)peer;
    return NEW(struct events_peer);
}

static void peer_close(void *state)
{
    struct events_peer *client = state;
    client->is_closed = true;
    if (!client->is_running)
        free(client);
}

static const struct method methods[] = {{METHOD_EVENTS, handle_events}, {0}};

const struct service events_service = {.methods = methods, .peer_open = peer_open, .peer_close = peer_close};
