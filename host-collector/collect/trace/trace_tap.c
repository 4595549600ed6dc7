#include "collect/trace/trace_tap.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <time.h>

#include "base/proc.h"
#include "base/scope.h"
#include "io/loop.h"
#include "perf/counter.h"
#include "perf/ring.h"
#include "perf/tracefs.h"

#define BARE_SAMPLE (PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define FULL_SAMPLE (BARE_SAMPLE | PERF_SAMPLE_RAW)

enum {
    BARE_SAMPLE_SIZE = sizeof(struct perf_event_header) + 2 * sizeof(uint64_t),
    FORMAT_REQUEST = -1, /* in place of a CPU */
};

struct request {
    int32_t cpu;
    uint32_t with_companion;
};

struct tap_cpu {
    int cpu, fd, companion_fd;
    struct perf_ring ring;
    uint64_t last_ns;
    uv_poll_t *poll;
};

/* Each of the two processes fills its own copy. */
struct trace_tap {
    struct trace_tap_options options;
    struct broker_service service;
    VEC(struct tap_cpu) cpus;
    uint64_t id, companion_id;
    void (*filling)(void *context);
    void *context;
};

static void close_cpus(struct trace_tap *tap)
{
    VEC_EACH(cpu, &tap->cpus) {
        loop_handle_destroy(cpu->poll);
        perf_ring_deinit(&cpu->ring);
        scope_close(&cpu->companion_fd);
        scope_close(&cpu->fd);
    }
    VEC_FREE(&tap->cpus);
}

static struct tap_cpu *add_cpu(struct trace_tap *tap, int number)
{
    struct tap_cpu *cpu = VEC_ADD(&tap->cpus);
    *cpu = (struct tap_cpu){.cpu = number, .fd = -1, .companion_fd = -1};
    return cpu;
}

static int open_event(const struct trace_tap *tap, const char *name, uint64_t *id, uint64_t sample_type,
                      int cpu, struct error *error)
{
    if (!*id && perf_tracepoint_id("kvm", name, id, error) < 0)
        return -1;
    struct perf_event_attr attr = {
        .type = PERF_TYPE_TRACEPOINT,
        .config = *id,
        .sample_period = 1,
        .sample_type = sample_type,
        .disabled = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC_RAW,
        .watermark = 1,
        .wakeup_watermark = (uint32_t)(tap->options.ring_size / 4),
    };
    int fd = perf_open(&attr, -1, cpu, -1, 0);
    return fd < 0 ? error_errno(error, errno, "cannot open kvm:%s", name) : fd;
}

/* The mapping stays here too: the first one is charged against the limit on locked memory. */
static int open_cpu(struct trace_tap *tap, struct tap_cpu *cpu, bool with_companion, struct error *error)
{
    const struct trace_tap_options *options = &tap->options;
    cpu->fd = open_event(tap, options->event, &tap->id, FULL_SAMPLE, cpu->cpu, error);
    if (cpu->fd < 0 || perf_ring_init(&cpu->ring, cpu->fd, options->ring_size, error) < 0)
        return -1;
    if (options->filter && ioctl(cpu->fd, PERF_EVENT_IOC_SET_FILTER, options->filter) < 0)
        return error_errno(error, errno, "cannot filter kvm:%s", options->event);
    if (!with_companion || !options->companion)
        return 0;

    cpu->companion_fd = open_event(tap, options->companion, &tap->companion_id, BARE_SAMPLE, cpu->cpu, error);
    if (cpu->companion_fd < 0)
        return -1;
    if (ioctl(cpu->companion_fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->fd) < 0)
        return error_errno(error, errno, "cannot share a ring with kvm:%s", options->companion);
    return 0;
}

static int handle_request(void *state, const vm_process_vec *vms, const struct broker_message *message,
                          struct broker_message *reply, struct error *error)
{
    struct trace_tap *tap = state;
    struct request request;
    if (message->data.count != sizeof request || vms->count == 0)
        return error_set(error, "a malformed request for kvm:%s, or there is no VM", tap->options.event);
    memcpy(&request, message->data.items, sizeof request);
    if (request.cpu == FORMAT_REQUEST)
        return perf_tracepoint_read("kvm", tap->options.event, "format", &reply->data, error);

    VEC_EACH(open, &tap->cpus)
        if (open->cpu == request.cpu)
            return error_set(error, "kvm:%s is already open on CPU %d", tap->options.event, request.cpu);
    struct tap_cpu *cpu = add_cpu(tap, request.cpu);
    if (open_cpu(tap, cpu, request.with_companion, error) < 0) {
        close_cpus(tap);
        return -1;
    }
    VEC_PUSH(&reply->fds, scope_take_fd(&cpu->fd));
    if (cpu->companion_fd >= 0)
        VEC_PUSH(&reply->fds, scope_take_fd(&cpu->companion_fd));
    return 0;
}

struct trace_tap *trace_tap_create(const struct trace_tap_options *options, struct broker_plan *plan)
{
    struct trace_tap *tap = NEW(struct trace_tap);
    tap->options = *options;
    tap->service = (struct broker_service){.handle = handle_request, .state = tap};
    VEC_PUSH(&plan->services, &tap->service);
    return tap;
}

void trace_tap_destroy(struct trace_tap *tap)
{
    if (!tap)
        return;
    trace_tap_switch(tap, false);
    close_cpus(tap);
    free(tap);
}

int trace_tap_format(struct trace_tap *tap, struct broker *broker, byte_vec *text, struct error *error)
{
    struct request request = {.cpu = FORMAT_REQUEST};
    struct broker_message reply = {0};
    if (broker_call(broker, &tap->service, &request, sizeof request, &reply, error) < 0)
        return -1;
    text->count = 0;
    byte_vec_append(text, reply.data.items, reply.data.count);
    VEC_PUSH(text, 0);
    text->count--;
    broker_message_deinit(&reply);
    return 0;
}

static int fetch_cpu(struct trace_tap *tap, struct broker *broker, struct request request,
                     struct error *error)
{
    struct broker_message reply = {0};
    if (broker_call(broker, &tap->service, &request, sizeof request, &reply, error) < 0)
        return -1;
    struct tap_cpu *cpu = add_cpu(tap, request.cpu);
    if (reply.fds.count > 0)
        cpu->fd = scope_take_fd(&reply.fds.items[0]);
    if (reply.fds.count > 1)
        cpu->companion_fd = scope_take_fd(&reply.fds.items[1]);
    broker_message_deinit(&reply);
    return perf_ring_init(&cpu->ring, cpu->fd, tap->options.ring_size, error);
}

int trace_tap_open(struct trace_tap *tap, struct broker *broker, bool with_companion, struct error *error)
{
    int_vec online = {0};
    int result = proc_online_cpus(&online) < 0 ? error_errno(error, errno, "cannot list the CPUs") : 0;
    for (size_t i = 0; i < online.count && result == 0; i++)
        result = fetch_cpu(tap, broker, (struct request){online.items[i], with_companion}, error);
    VEC_FREE(&online);
    if (result < 0)
        close_cpus(tap);
    return result;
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

struct drain {
    struct tap_cpu *cpu;
    trace_tap_handler *handle;
    void *context;
};

static void on_record(void *context, const void *bytes, size_t size)
{
    static const struct perf_event_attr bare = {.sample_type = BARE_SAMPLE},
                                        full = {.sample_type = FULL_SAMPLE};
    struct drain *drain = context;
    struct perf_record record;
    if (!perf_record_parse(size == BARE_SAMPLE_SIZE ? &bare : &full, bytes, size, &record))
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
        perf_ring_drain(&cpu->ring, on_record, &(struct drain){cpu, handle, context});
}
