#include "timeline/recorder.h"

#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "count/service.h"
#include "io/loop.h"
#include "perf/counter.h"
#include "perf/namespace.h"
#include "perf/record.h"
#include "perf/ring.h"
#include "timeline/beacon.h"
#include "timeline/spans.h"
#include "wire/timeline_codec.h"

enum {
    RING_SIZE = 256 * 1024, /* 4,096 switches */
    /*
     * With less free space than this, the kernel may have dropped a record. It reports that only with its
     * next record.
     */
    RING_SLACK = 128,
};

static const struct perf_event_attr switches = {
    .type = PERF_TYPE_SOFTWARE,
    .config = PERF_COUNT_SW_DUMMY,
    .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
    .sample_id_all = 1,
    .context_switch = 1,
    .use_clockid = 1,
    .clockid = CLOCK_MONOTONIC_RAW,
    .watermark = 1,
    .wakeup_watermark = RING_SIZE / 4,
};

struct recorder_cpu {
    struct switch_recorder *recorder;
    size_t index;
    int fd;
    struct perf_ring ring;
    uv_poll_t *poll;
};

struct switch_recorder {
    struct peer *peer;
    struct selection *selection; /* during a drain; or NULL */
    bool sees_all_tasks;
    VEC(struct recorder_cpu *) cpus;
    struct spans spans;
};

static uint32_t owner_of_target(const struct selection_target *target, struct timeline *timeline)
{
    const char *name = target->kind == TARGET_TOP ? target->name : "";
    VEC_EACH(known, &timeline->targets)
        if (known->selector == target->selector && text_equal(known->name, name))
            return OWNER_FIRST_TARGET + (uint32_t)(known - timeline->targets.items);
    if (timeline->targets.count == TIMELINE_TARGETS_MAX)
        return OWNER_UNKNOWN;

    struct timeline_target *added = VEC_ADD(&timeline->targets);
    added->selector = target->selector;
    TEXT_COPY(added->name, name);
    return OWNER_FIRST_TARGET + (uint32_t)timeline->targets.count - 1;
}

static uint32_t owner_of(void *context, uint32_t pid, struct timeline *timeline)
{
    const struct switch_recorder *recorder = context;
    /* A task outside the agent's pid namespace has the pid 0 too. */
    if (pid == 0)
        return recorder->sees_all_tasks ? OWNER_IDLE : OWNER_UNKNOWN;
    if (!recorder->selection)
        return OWNER_UNKNOWN;

    for (size_t i = 0; i < selection_target_count(recorder->selection); i++) {
        const struct selection_target *target = selection_target(recorder->selection, i);
        if (!target->vacant && (target->everything || selection_contains(recorder->selection, i, (pid_t)pid)))
            return owner_of_target(target, timeline);
    }
    return OWNER_OTHER;
}

static void on_record(void *context, const void *bytes, size_t size)
{
    struct recorder_cpu *cpu = context;
    struct perf_record record;
    if (!perf_record_parse(&switches, bytes, size, &record) || record.type == PERF_RECORD_LOST)
        spans_gap(&cpu->recorder->spans, cpu->index);
    else if (record.type == PERF_RECORD_SWITCH_CPU_WIDE && record.misc & PERF_RECORD_MISC_SWITCH_OUT)
        spans_switch(&cpu->recorder->spans, cpu->index, record.time_ns, record.pid, record.other_pid);
}

static void sync_selection(struct switch_recorder *recorder)
{
    recorder->selection = count_selection(recorder->peer);
    if (recorder->selection)
        selection_sync(recorder->selection);
}

static void drain(struct recorder_cpu *cpu)
{
    bool was_full = perf_ring_pending(&cpu->ring) + RING_SLACK > cpu->ring.size;
    perf_ring_drain(&cpu->ring, on_record, cpu);
    if (was_full)
        spans_gap(&cpu->recorder->spans, cpu->index);
}

static void on_filling(uv_poll_t *poll, int status, int events)
{
    struct recorder_cpu *cpu = poll->data;
    (void)status, (void)events;
    sync_selection(cpu->recorder);
    drain(cpu);
}

static void free_cpu(struct recorder_cpu *cpu)
{
    loop_handle_destroy(cpu->poll);
    perf_ring_deinit(&cpu->ring);
    scope_close(&cpu->fd);
    free(cpu);
}

static int open_cpu(struct recorder_cpu *cpu, int number, uv_loop_t *loop, struct error *error)
{
    cpu->fd = perf_open(&switches, -1, number, -1, 0);
    if (cpu->fd < 0)
        return error_errno(error, errno, "cannot record the context switches of CPU %d", number);
    if (perf_ring_init(&cpu->ring, cpu->fd, RING_SIZE, error) < 0)
        return -1;
    cpu->poll = loop_poll_create(loop, cpu->fd, UV_READABLE, on_filling, cpu);
    return cpu->poll ? 0 : error_set(error, "cannot poll the ring of CPU %d", number);
}

static int add_cpu(struct switch_recorder *recorder, int number, struct error *error)
{
    struct recorder_cpu *cpu = NEW(struct recorder_cpu);
    if (open_cpu(cpu, number, peer_loop(recorder->peer), error) < 0) {
        free_cpu(cpu);
        return -1;
    }
    cpu->recorder = recorder;
    cpu->index = recorder->cpus.count;
    VEC_PUSH(&recorder->cpus, cpu);
    spans_add_cpu(&recorder->spans, (uint32_t)number, timeline_now_ns());
    return 0;
}

struct switch_recorder *switch_recorder_create(struct peer *peer, struct error *error)
{
    struct switch_recorder *recorder = NEW(struct switch_recorder);
    recorder->peer = peer;
    recorder->sees_all_tasks = perf_is_in_first_pid_namespace();
    recorder->spans = (struct spans){.owner_of = owner_of, .context = recorder};

    int_vec online = {0};
    int result = proc_online_cpus(&online) < 0 ? error_errno(error, errno, "cannot list the CPUs") : 0;
    for (size_t i = 0; i < MIN(online.count, (size_t)TIMELINE_CPUS_MAX) && result == 0; i++)
        result = add_cpu(recorder, online.items[i], error);
    VEC_FREE(&online);
    if (result < 0) {
        switch_recorder_destroy(recorder);
        return NULL;
    }
    /* Only a context switch reveals what runs on a CPU, and a busy CPU may not have one for a long time. */
    beacon_visit_cpus(NULL, NULL);
    return recorder;
}

void switch_recorder_destroy(struct switch_recorder *recorder)
{
    if (!recorder)
        return;
    VEC_EACH(cpu, &recorder->cpus)
        free_cpu(*cpu);
    VEC_FREE(&recorder->cpus);
    spans_deinit(&recorder->spans);
    free(recorder);
}

void switch_recorder_take(struct switch_recorder *recorder, byte_vec *bytes)
{
    uint64_t now_ns = timeline_now_ns();
    sync_selection(recorder);
    VEC_EACH(cpu, &recorder->cpus)
        drain(*cpu);
    spans_finish(&recorder->spans, now_ns);
    timeline_encode(&recorder->spans.timeline, bytes);
    spans_restart(&recorder->spans);
}
