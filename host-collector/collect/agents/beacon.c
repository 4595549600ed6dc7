#include "collect/agents/beacon.h"

#include <errno.h>
#include <sys/random.h>

#include "base/backoff.h"
#include "collect/trace/trace_tap.h"
#include "perf/trace_format.h"
#include "wire/timeline_codec.h"

enum {
    RING_SIZE = 32 * 1024 /* about 350 beacons */
};

struct beacons {
    struct broker *broker;
    struct trace_tap *tap; /* NULL unless beacons can be seen */
    struct trace_field token;
    bool has_tried, keeps_watching;
    void (*tried)(void *context);
    void *context;
    struct backoff retry;
    VEC(struct beacon_probe *) probes;
};

void beacons_plan(struct broker_plan *plan)
{
    broker_plan_allow_tap(plan, TAP_BEACONS, RING_SIZE);
}

struct beacons *beacons_create(struct broker *broker)
{
    struct beacons *beacons = NEW(struct beacons);
    beacons->broker = broker;
    return beacons;
}

void beacons_destroy(struct beacons *beacons)
{
    if (!beacons)
        return;
    broker_forget(beacons->broker, beacons);
    trace_tap_destroy(beacons->tap);
    VEC_FREE(&beacons->probes);
    free(beacons);
}

static void on_tap(void *context, struct broker_message *reply, const struct error *failure)
{
    struct beacons *beacons = context;
    struct error error = failure ? *failure : (struct error){0};
    if (reply && trace_format_field((const char *)reply->data.items, "index", &beacons->token))
        beacons->tap = trace_tap_create(broker_get_plan(beacons->broker), TAP_BEACONS, reply, &error);
    if (errno_is_transient(error.code))
        backoff_note_failure(&beacons->retry);
    else
        backoff_reset(&beacons->retry);
    beacons->tried(beacons->context);
}

bool beacons_open(struct beacons *beacons, void (*tried)(void *context), void *context)
{
    if (beacons->has_tried && !backoff_is_due(&beacons->retry))
        return false;
    beacons->has_tried = true;
    beacons->tried = tried;
    beacons->context = context;
    broker_send(beacons->broker, (struct broker_request){REQUEST_OPEN_TAP, .index = TAP_BEACONS}, on_tap,
                beacons);
    return true;
}

bool beacons_are_visible(const struct beacons *beacons)
{
    return beacons->tap != NULL;
}

void beacons_keep_watching(struct beacons *beacons)
{
    if (!beacons->keeps_watching)
        trace_tap_switch(beacons->tap, true);
    beacons->keeps_watching = true;
}

static void offer(struct beacon_probe *probe, uint32_t token, const struct perf_record *record)
{
    for (uint32_t first = 0; first < 2; first++) {
        uint32_t index = token - beacon_token(probe->nonce, first) + first;
        if (index < BEACON_STAMPS_MAX && index % 2 == first && probe->sightings.count < BEACON_STAMPS_MAX)
            VEC_PUSH(&probe->sightings,
                     ((struct beacon_sighting){index, record->pid, record->tid, record->time_ns}));
    }
}

static void on_record(void *context, const struct perf_record *record)
{
    struct beacons *beacons = context;
    uint32_t token;
    if (!trace_field_read(beacons->token, record->sample.raw, record->sample.raw_size, &token))
        return;
    VEC_EACH(probe, &beacons->probes)
        offer(*probe, token, record);
}

/* While it is on, the tracepoint slows every guest's cpuid a little. */
static void collect_sightings(struct beacons *beacons, bool is_switching, bool on)
{
    if (!beacons->tap)
        return;
    trace_tap_drain(beacons->tap, on_record, beacons);
    if (is_switching && !beacons->keeps_watching)
        trace_tap_switch(beacons->tap, on);
}

static void begin(struct beacon_probe *probe, struct beacons *beacons)
{
    collect_sightings(beacons, true, true);
    probe->beacons = beacons;
    VEC_PUSH(&beacons->probes, probe);
}

static void end(struct beacon_probe *probe)
{
    struct beacons *beacons = probe->beacons;
    collect_sightings(beacons, beacons->probes.count == 1, false);
    for (size_t i = 0; i < beacons->probes.count; i++)
        if (beacons->probes.items[i] == probe)
            VEC_REMOVE(&beacons->probes, i);
    probe->beacons = NULL;
}

static void on_reply(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct beacon_probe *probe = context;
    struct error error;
    probe->received_ns = timeline_now_ns();
    end(probe);
    if (!body || timeline_decode_beacon_reply(*body, &probe->reply, &error) == 0) {
        probe->done(probe->context, body ? NULL : failure);
        return;
    }
    link_fail(probe->link, AGENT_LOST, error.text);
    error.code = ENOTCONN;
    probe->done(probe->context, &error);
}

int beacon_probe_send(struct beacon_probe *probe, struct beacons *beacons, struct link *link, bool every_cpu)
{
    beacon_probe_deinit(probe);
    probe->link = link;
    if (!beacons->tap || getrandom(&probe->nonce, sizeof probe->nonce, 0) != sizeof probe->nonce)
        probe->nonce = 0;

    byte_vec request = {0};
    timeline_encode_beacon_request(&(struct beacon_request){probe->nonce, every_cpu}, &request);
    begin(probe, beacons);
    probe->sent_ns = timeline_now_ns();
    int result = link_call(link, METHOD_BEACON, &request, on_reply, probe);
    VEC_FREE(&request);
    if (result < 0)
        end(probe);
    return result;
}

void beacon_probe_deinit(struct beacon_probe *probe)
{
    if (probe->beacons) {
        link_forget(probe->link, probe);
        end(probe);
    }
    VEC_FREE(&probe->reply.stamps);
    VEC_FREE(&probe->sightings);
}

bool beacon_probe_came_from(const struct beacon_probe *probe, uint32_t pid)
{
    /* Another guest may hit on one half by trying numbers, but not on both. */
    bool seen[2] = {false, false};
    VEC_EACH(sighting, &probe->sightings)
        if (sighting->pid == pid && sighting->index < 2)
            seen[sighting->index] = true;
    return probe->nonce && seen[0] && seen[1];
}
