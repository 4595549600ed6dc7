#include "privileged/taps.h"

#include <sys/ioctl.h>

#include "base/proc.h"
#include "base/scope.h"
#include "model/timeline.h"
#include "perf/counter.h"
#include "perf/tracefs.h"
#include "privileged/handlers.h"

#define TEXT_OF(number) #number
#define FILTER_FOR(leaf) "function == " TEXT_OF(leaf)

enum {
    /* The main process may try again after a shortage, but may not lock memory without limit. */
    OPENS_PER_CPU_MAX = 16
};

static const struct {
    const char *event, *companion, *filter;
} taps[TAP_KIND_COUNT] = {
    [TAP_EXITS] = {"kvm_exit", NULL, NULL},
    [TAP_EXITS_AND_ENTRIES] = {"kvm_exit", "kvm_entry", NULL},
    [TAP_BEACONS] = {"kvm_cpuid", NULL, FILTER_FOR(BEACON_LEAF)},
};

static bool is_planned(const struct broker_call *call)
{
    return call->request.index < TAP_KIND_COUNT && call->state->plan->ring_sizes[call->request.index];
}

int handle_read_tap_format(struct broker_call *call, struct error *error)
{
    if (!is_planned(call))
        return refuse_unplanned(error);
    if (perf_tracepoint_read("kvm", taps[call->request.index].event, "format", &call->reply.data, error) < 0)
        return -1;
    VEC_PUSH(&call->reply.data, '\0');
    return 0;
}

/* Adds the event to the reply, and returns its descriptor. */
static int open_event(struct broker_call *call, const char *name, uint64_t sample_type, int cpu,
                      struct error *error)
{
    uint64_t id;
    if (perf_tracepoint_id("kvm", name, &id, error) < 0)
        return -1;
    struct perf_event_attr attr = {
        .type = PERF_TYPE_TRACEPOINT,
        .config = id,
        .sample_period = 1,
        .sample_type = sample_type,
        .disabled = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC_RAW,
        .watermark = 1,
        .wakeup_watermark = (uint32_t)(call->state->plan->ring_sizes[call->request.index] / 4),
    };
    int fd = perf_open(&attr, -1, cpu, -1, 0);
    return reply_with_fd(call, fd) < 0 ? error_errno(error, errno, "cannot open kvm:%s", name) : fd;
}

static struct tap_ring *ring_of(tap_ring_vec *rings, enum tap_kind kind, int cpu)
{
    VEC_EACH(ring, rings)
        if (ring->kind == kind && ring->cpu == cpu)
            return ring;
    struct tap_ring *ring = VEC_ADD(rings);
    *ring = (struct tap_ring){.kind = kind, .cpu = cpu};
    return ring;
}

static int open_on_cpu(struct broker_call *call, int cpu, struct error *error)
{
    enum tap_kind kind = call->request.index;
    int fd = open_event(call, taps[kind].event, TAP_SAMPLE, cpu, error);
    if (fd < 0)
        return -1;
    struct tap_ring *mapped = ring_of(&call->state->rings, kind, cpu);
    if (mapped->times_opened == OPENS_PER_CPU_MAX)
        return error_set(error, "kvm:%s has been opened too often on CPU %d", taps[kind].event, mapped->cpu);
    mapped->times_opened++;
    perf_ring_deinit(&mapped->ring);
    if (perf_ring_init(&mapped->ring, fd, call->state->plan->ring_sizes[kind], error) < 0)
        return -1;
    if (taps[kind].filter && ioctl(fd, PERF_EVENT_IOC_SET_FILTER, taps[kind].filter) < 0)
        return error_errno(error, errno, "cannot filter kvm:%s", taps[kind].event);
    if (!taps[kind].companion)
        return 0;
    int companion = open_event(call, taps[kind].companion, TAP_COMPANION_SAMPLE, cpu, error);
    if (companion >= 0 && ioctl(companion, PERF_EVENT_IOC_SET_OUTPUT, fd) < 0)
        return error_errno(error, errno, "cannot share a ring with kvm:%s", taps[kind].companion);
    return companion < 0 ? -1 : 0;
}

int handle_open_tap(struct broker_call *call, struct error *error)
{
    int_vec online = {0};
    int result = handle_read_tap_format(call, error);
    if (result == 0 && proc_online_cpus(&online) < 0)
        result = error_errno(error, errno, "cannot list the CPUs");
    for (size_t i = 0; i < online.count && result == 0; i++)
        result = open_on_cpu(call, online.items[i], error);
    VEC_FREE(&online);
    return result;
}
