#include "wire/timeline_codec.h"

#include "base/text.h"
#include "model/reading.h"
#include "timeline.pb-c.h"

/* Sums and differences of two such times fit in 64 bits, with a sign. */
#define TIME_LIMIT_NS (UINT64_C(1) << 62)

void timeline_encode_beacon_request(const struct beacon_request *request, byte_vec *bytes)
{
    Vmperf__BeaconRequest message = VMPERF__BEACON_REQUEST__INIT;
    message.nonce = request->nonce;
    message.every_cpu = request->every_cpu;
    wire_pack(&message.base, bytes);
}

int timeline_decode_beacon_request(struct wire_bytes bytes, struct beacon_request *request,
                                   struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__BeaconRequest *message =
        wire_unpack(&arena, &vmperf__beacon_request__descriptor, bytes, error);
    if (!message)
        return -1;
    *request = (struct beacon_request){message->nonce, message->every_cpu};
    return 0;
}

void timeline_encode_beacon_reply(const struct beacon_reply *reply, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__BeaconReply message = VMPERF__BEACON_REPLY__INIT;
    message.time_ns = reply->time_ns;
    message.n_stamps = reply->stamps.count;
    message.stamps =
        wire_allocate_messages(&arena, &vmperf__beacon_reply__stamp__descriptor, message.n_stamps);
    for (size_t i = 0; i < message.n_stamps; i++) {
        message.stamps[i]->cpu = reply->stamps.items[i].cpu;
        message.stamps[i]->before_ns = reply->stamps.items[i].before_ns;
        message.stamps[i]->after_ns = reply->stamps.items[i].after_ns;
    }
    wire_pack(&message.base, bytes);
}

int timeline_decode_beacon_reply(struct wire_bytes bytes, struct beacon_reply *reply, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__BeaconReply *message = wire_unpack(&arena, &vmperf__beacon_reply__descriptor, bytes, error);
    if (!message)
        return -1;
    if (message->n_stamps > BEACON_STAMPS_MAX || message->time_ns >= TIME_LIMIT_NS)
        return error_set(error, "a beacon has too many stamps, or an impossible time");
    for (size_t i = 0; i < message->n_stamps; i++) {
        const Vmperf__BeaconReply__Stamp *stamp = message->stamps[i];
        if (stamp->before_ns > stamp->after_ns || stamp->after_ns >= TIME_LIMIT_NS) {
            VEC_FREE(&reply->stamps);
            return error_set(error, "a beacon's stamp has an impossible time");
        }
        VEC_PUSH(&reply->stamps, ((struct beacon_stamp){stamp->cpu, stamp->before_ns, stamp->after_ns}));
    }
    reply->time_ns = message->time_ns;
    return 0;
}

static void encode_cpu(struct wire_arena *arena, const struct timeline_cpu *cpu,
                       Vmperf__Timeline__Cpu *message)
{
    message->cpu = cpu->cpu;
    message->start_ns = cpu->start_ns;
    message->n_durations_ns = message->n_owners = cpu->spans.count;
    message->durations_ns = wire_allocate(arena, cpu->spans.count, sizeof *message->durations_ns);
    message->owners = wire_allocate(arena, cpu->spans.count, sizeof *message->owners);
    uint64_t start_ns = cpu->start_ns;
    for (size_t i = 0; i < cpu->spans.count; i++) {
        message->durations_ns[i] = cpu->spans.items[i].end_ns - start_ns;
        message->owners[i] = cpu->spans.items[i].owner;
        start_ns = cpu->spans.items[i].end_ns;
    }
}

void timeline_encode(const struct timeline *timeline, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__Timeline message = VMPERF__TIMELINE__INIT;
    message.n_targets = timeline->targets.count;
    message.targets =
        wire_allocate_messages(&arena, &vmperf__timeline__target__descriptor, message.n_targets);
    for (size_t i = 0; i < message.n_targets; i++) {
        struct timeline_target *target = &timeline->targets.items[i];
        message.targets[i]->selector = target->selector;
        message.targets[i]->name = wire_text(target->name);
    }
    message.n_cpus = timeline->cpus.count;
    message.cpus = wire_allocate_messages(&arena, &vmperf__timeline__cpu__descriptor, message.n_cpus);
    for (size_t i = 0; i < message.n_cpus; i++)
        encode_cpu(&arena, &timeline->cpus.items[i], message.cpus[i]);
    wire_pack(&message.base, bytes);
}

static void decode_target(const Vmperf__Timeline__Target *message, const struct watch *watch,
                          struct timeline_target *target)
{
    target->selector = message->selector;
    if (message->selector >= watch->selectors.count)
        return;
    const struct selector *selector = &watch->selectors.items[message->selector];
    if (selector->kind != TARGET_TOP) {
        TEXT_COPY(target->name, selector->name);
        return;
    }
    /* Name it as a reading does: a process may have the same name as another target. */
    char name[PROCESS_NAME_SIZE * 2];
    wire_clean_text(name, sizeof name, message->name);
    bool is_taken = false;
    VEC_EACH(other, &watch->selectors)
        is_taken |= text_equal(other->name, name);
    TEXT_FORMAT(target->name, "%s%s", name[0] ? name : "(no name)", is_taken ? " (top)" : "");
}

static int decode_cpu(const Vmperf__Timeline__Cpu *message, size_t target_count, struct timeline_cpu *cpu,
                      struct error *error)
{
    if (message->n_owners != message->n_durations_ns || message->start_ns >= TIME_LIMIT_NS)
        return error_set(error, "the timeline of CPU %u is malformed", message->cpu);
    cpu->cpu = message->cpu;
    cpu->start_ns = message->start_ns;
    uint64_t end_ns = message->start_ns;
    for (size_t i = 0; i < message->n_owners; i++) {
        if (message->durations_ns[i] >= TIME_LIMIT_NS - end_ns ||
            message->owners[i] >= OWNER_FIRST_TARGET + target_count)
            return error_set(error, "the timeline of CPU %u has an impossible span", message->cpu);
        end_ns += message->durations_ns[i];
        VEC_PUSH(&cpu->spans, ((struct timeline_span){end_ns, message->owners[i]}));
    }
    return 0;
}

static int decode_cpus(const Vmperf__Timeline *message, struct timeline *timeline, struct error *error)
{
    size_t spans = 0;
    for (size_t i = 0; i < message->n_cpus; i++) {
        spans += message->cpus[i]->n_owners;
        if (spans > TIMELINE_SPANS_MAX)
            return error_set(error, "a timeline has more than %d spans", TIMELINE_SPANS_MAX);
        if (i > 0 && message->cpus[i]->cpu <= message->cpus[i - 1]->cpu)
            return error_set(error, "a timeline's CPUs are out of order");
        if (decode_cpu(message->cpus[i], message->n_targets, VEC_ADD(&timeline->cpus), error) < 0)
            return -1;
    }
    return 0;
}

int timeline_decode(struct wire_bytes bytes, const struct watch *watch, struct timeline *timeline,
                    struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__Timeline *message = wire_unpack(&arena, &vmperf__timeline__descriptor, bytes, error);
    if (!message)
        return -1;
    if (message->n_targets > TIMELINE_TARGETS_MAX || message->n_cpus > TIMELINE_CPUS_MAX)
        return error_set(error, "a timeline has too many targets or CPUs");
    for (size_t i = 0; i < message->n_targets; i++)
        decode_target(message->targets[i], watch, VEC_ADD(&timeline->targets));
    if (decode_cpus(message, timeline, error) < 0) {
        timeline_deinit(timeline);
        return -1;
    }
    return 0;
}
