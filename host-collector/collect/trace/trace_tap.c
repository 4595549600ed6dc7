#include "collect/trace/trace_tap.h"

#include <sys/ioctl.h>

#include "base/scope.h"
#include "io/loop.h"
#include "perf/ring.h"

enum {
    COMPANION_RECORD_SIZE = sizeof(struct perf_event_header) + 2 * sizeof(uint64_t)
};

struct tap_cpu {
    int fd, companion_fd;
    struct perf_ring ring;
    uint64_t last_ns;
    uv_poll_t *poll;
};

struct trace_tap {
    VEC(struct tap_cpu) cpus;
    void (*filling)(void *context);
    void *context;
};

struct trace_tap *trace_tap_create(const struct broker_plan *plan, enum tap_kind kind,
                                   struct broker_message *reply, struct error *error)
{
    struct trace_tap *tap = NEW(struct trace_tap);
    int result = 0;
    for (size_t next = 0; next < reply->fds.count && result == 0;) {
        struct tap_cpu *cpu = VEC_ADD(&tap->cpus);
        cpu->fd = scope_take_fd(&reply->fds.items[next++]);
        cpu->companion_fd = kind == TAP_EXITS_AND_ENTRIES ? scope_take_fd(&reply->fds.items[next++]) : -1;
        result = perf_ring_init(&cpu->ring, cpu->fd, plan->ring_sizes[kind], error);
    }
    if (result == 0)
        return tap;
    trace_tap_destroy(tap);
    return NULL;
}

void trace_tap_destroy(struct trace_tap *tap)
{
    if (!tap)
        return;
    trace_tap_switch(tap, false);
    VEC_EACH(cpu, &tap->cpus) {
        loop_handle_destroy(cpu->poll);
        perf_ring_deinit(&cpu->ring);
        scope_close(&cpu->companion_fd);
        scope_close(&cpu->fd);
    }
    VEC_FREE(&tap->cpus);
    free(tap);
}

void trace_tap_switch(struct trace_tap *tap, bool on)
{
    unsigned long request = on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE;
    VEC_EACH(cpu, &tap->cpus) {
        if (cpu->companion_fd >= 0)
            ioctl(cpu->companion_fd, request, 0);
        ioctl(cpu->fd, request, 0);
    }
}

static void on_filling(uv_poll_t *poll, int status, int events)
{
    struct trace_tap *tap = poll->data;
    (void)status, (void)events;
    tap->filling(tap->context);
}

void trace_tap_watch(struct trace_tap *tap, uv_loop_t *loop, void (*filling)(void *context), void *context)
{
    tap->filling = filling;
    tap->context = context;
    VEC_EACH(cpu, &tap->cpus)
        cpu->poll = loop_poll_create(loop, cpu->fd, UV_READABLE, on_filling, tap);
}

struct tap_drain {
    struct tap_cpu *cpu;
    trace_tap_handler *handle;
    void *context;
};

static void on_record(void *context, const void *bytes, size_t size)
{
    static const struct perf_event_attr bare = {.sample_type = TAP_COMPANION_SAMPLE},
                                        full = {.sample_type = TAP_SAMPLE};
    struct tap_drain *drain = context;
    struct perf_record record;
    if (!perf_record_parse(size == COMPANION_RECORD_SIZE ? &bare : &full, bytes, size, &record))
        return;
    if (record.type == PERF_RECORD_SAMPLE)
        drain->cpu->last_ns = record.time_ns;
    else if (record.type == PERF_RECORD_LOST)
        record.time_ns = drain->cpu->last_ns;
    else
        return;
    drain->handle(drain->context, &record);
}

void trace_tap_drain(struct trace_tap *tap, trace_tap_handler *handle, void *context)
{
    VEC_EACH(cpu, &tap->cpus)
        perf_ring_drain(&cpu->ring, on_record, &(struct tap_drain){cpu, handle, context});
}
