#include "collect/exits/exits.h"

#include <errno.h>
#include <unistd.h>

#include "base/parse.h"
#include "base/text.h"
#include "collect/exits/bpf_counter.h"
#include "collect/exits/ring_counter.h"
#include "collect/exits/vcpu_map.h"
#include "io/loop.h"
#include "model/timeline.h"

#define SOURCE_VARIABLE "VMPERF_EXITS_SOURCE"
#define RING_VARIABLE "VMPERF_EXITS_RING_KB"

enum {
    KB = 1024,
    RINGS_BUDGET = 16 * KB * KB, /* over all CPUs */
    RING_LEAST = 128 * KB,
    RING_MOST = 2 * KB * KB,
    WRAP_GUARD_MS = 20 * 60 * 1000,
};

enum method {
    METHOD_UNDECIDED,
    METHOD_BPF,
    METHOD_RING,
    METHOD_NONE,
};

/* At most one of each kind is ever given. */
enum notice {
    NOTICE_VARIABLE,
    NOTICE_METHOD,
    NOTICE_VM,
    NOTICE_STREAM,
    NOTICE_LOST,
    NOTICE_COUNT,
};

struct exits_source {
    struct exits_options options;
    bool allows_bpf, allows_ring;
    enum method method;
    struct broker *broker;
    struct exit_format format;

    struct bpf_source bpf;
    uv_timer_t *wrap_guard;
    struct ring_opener opener;
    struct exit_stream stream;
    bool is_streaming;

    VEC(struct exits_vm *) vms;
    struct map by_pid;
    struct {
        char text[768];
        bool taken;
    } notices[NOTICE_COUNT];
};

struct exits_vm {
    struct exits_source *source;
    struct vm_identity identity;
    struct bpf_counter bpf;
    struct ring_counter ring;
    struct exit_tally tally;
    struct vcpu_map vcpus;
    struct exits reading; /* a copy, since the ring adds to the tally between readings */
    uint64_t read_ns;
    exits_listener *listener;
    void *listener_context;
};

#define NOTIFY(source, kind, ...)                                                                            \
    ((source)->notices[kind].text[0] ? (void)0 : (void)TEXT_FORMAT((source)->notices[kind].text, __VA_ARGS__))

const char *exits_source_take_notice(struct exits_source *source)
{
    for (size_t kind = 0; kind < NOTICE_COUNT; kind++) {
        if (source->notices[kind].text[0] && !source->notices[kind].taken) {
            source->notices[kind].taken = true;
            return source->notices[kind].text;
        }
    }
    return NULL;
}

static void choose_sources(struct exits_source *source)
{
    const char *choice = getenv(SOURCE_VARIABLE);
    source->allows_bpf = !choice || !text_equal(choice, "ring");
    source->allows_ring = !choice || !text_equal(choice, "bpf");
    if (choice && *choice && source->allows_bpf && source->allows_ring)
        NOTIFY(source, NOTICE_VARIABLE, SOURCE_VARIABLE " is ignored: it must be bpf or ring");
}

static size_t choose_ring_size(struct exits_source *source)
{
    const char *choice = getenv(RING_VARIABLE);
    struct error error;
    uint64_t kilobytes;
    if (choice && *choice) {
        if (parse_in_range(RING_VARIABLE, choice, 4, 256 * KB, &kilobytes, &error) == 0)
            return kilobytes * KB;
        NOTIFY(source, NOTICE_VARIABLE, "%s; it is ignored", error.text);
    }
    size_t size = RING_MOST, cpus = (size_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    while (size > RING_LEAST && size * cpus > RINGS_BUDGET)
        size /= 2;
    return size;
}

static void on_event(void *context, const struct exit_event *event)
{
    struct exits_source *source = context;
    if (event->type == EXIT_EVENT_GAP) {
        VEC_EACH(vm, &source->vms)
            ring_counter_take(&(*vm)->ring, &(*vm)->tally, event);
        return;
    }
    struct exits_vm *vm = map_get(&source->by_pid, event->pid);
    if (vm && source->method == METHOD_RING)
        ring_counter_take(&vm->ring, &vm->tally, event);
    if (vm && vm->listener && event->type == EXIT_EVENT_EXIT) {
        struct single_exit exit = {event->time_ns, event->tid,
                                   (uint32_t)exit_tally_reason(&vm->tally, event->key)};
        vm->listener(vm->listener_context, &exit);
    }
}

struct exits_source *exits_source_create(const struct exits_options *options, struct broker_plan *plan)
{
    struct exits_source *source = NEW(struct exits_source);
    source->options = *options;
    choose_sources(source);

    struct trace_tap_options tap = {"kvm_exit", "kvm_entry", NULL, choose_ring_size(source)};
    source->stream = (struct exit_stream){.tap = trace_tap_create(&tap, plan),
                                          .format = &source->format,
                                          .handle = on_event,
                                          .context = source};
    bpf_source_init(&source->bpf, options->mode == EXITS_TIME, plan);
    ring_opener_init(&source->opener, plan);
    VEC_PUSH(&plan->services, &vcpu_map_service);
    return source;
}

void exits_source_destroy(struct exits_source *source)
{
    if (!source)
        return;
    trace_tap_destroy(source->stream.tap);
    exit_stream_deinit(&source->stream);
    bpf_source_deinit(&source->bpf);
    exit_format_deinit(&source->format);
    VEC_FREE(&source->vms);
    map_deinit(&source->by_pid);
    loop_handle_destroy(source->wrap_guard);
    free(source);
}

/* An interval may be longer than it takes a bucket to wrap. */
static void on_wrap_guard(uv_timer_t *timer)
{
    struct exits_source *source = timer->data;
    VEC_EACH(vm, &source->vms)
        bpf_counter_read(&(*vm)->bpf, &(*vm)->tally);
}

static int start_bpf(struct exits_source *source, uv_loop_t *loop, struct error *error)
{
    if (bpf_source_load(&source->bpf, source->broker, error) < 0)
        return -1;
    source->wrap_guard = loop_timer_create(loop, source);
    uv_timer_start(source->wrap_guard, on_wrap_guard, WRAP_GUARD_MS, WRAP_GUARD_MS);
    return 0;
}

static int start_stream(struct exits_source *source, uv_loop_t *loop, bool with_entries, struct error *error)
{
    source->is_streaming = exit_stream_start(&source->stream, loop, source->broker, with_entries, error) == 0;
    return source->is_streaming ? 0 : -1;
}

static int read_format(struct exits_source *source, struct error *error)
{
    byte_vec text = {0};
    int result = trace_tap_format(source->stream.tap, source->broker, &text, error);
    if (result == 0)
        result = exit_format_parse(&source->format, text.items, text.count, error);
    VEC_FREE(&text);
    return result;
}

static enum method give_up(struct exits_source *source, const struct error *error)
{
    bool is_denied = error->code == EACCES || error->code == EPERM;
    NOTIFY(source, NOTICE_METHOD, "exits are not counted: %s%s", error->text,
           is_denied ? ". That needs root, or CAP_SYS_ADMIN" : "");
    return METHOD_NONE;
}

static enum method start(struct exits_source *source, uv_loop_t *loop)
{
    struct error error = {0}, bpf_error = {0};
    if (read_format(source, &error) < 0)
        return give_up(source, &error);
    if (source->allows_bpf && start_bpf(source, loop, &bpf_error) == 0) {
        if (source->options.attribute && start_stream(source, loop, false, &error) < 0)
            NOTIFY(source, NOTICE_STREAM, "exits are not attributed: %s", error.text);
        return METHOD_BPF;
    }
    if (!source->allows_ring)
        return give_up(source, &bpf_error);
    if (start_stream(source, loop, source->options.mode == EXITS_TIME, &error) < 0)
        return give_up(source, &error);
    if (source->allows_bpf)
        NOTIFY(source, NOTICE_METHOD,
               "exits are counted from perf's ring, which costs guests more, because BPF cannot be used: %s",
               bpf_error.text);
    return METHOD_RING;
}

static int open_counter(struct exits_vm *vm, struct error *error)
{
    struct exits_source *source = vm->source;
    if (source->method == METHOD_BPF)
        return bpf_counter_init(&vm->bpf, &source->bpf, vm->identity.pid, error);
    return ring_counter_open(&vm->ring, &source->opener, source->broker, vm->identity.pid, error);
}

struct exits_vm *exits_vm_create(struct exits_source *source, uv_loop_t *loop, struct broker *broker,
                                 const struct vm_process *vm)
{
    source->broker = broker;
    if (source->method == METHOD_UNDECIDED)
        source->method = start(source, loop);
    if (source->method == METHOD_NONE)
        return NULL;

    struct exits_vm *self = NEW(struct exits_vm);
    struct error error;
    self->source = source;
    self->identity = vm->identity;
    exit_tally_init(&self->tally, &source->format, source->options.mode == EXITS_TIME);
    if (open_counter(self, &error) < 0) {
        NOTIFY(source, NOTICE_VM, "%s: exits are not counted: %s", vm->identity.name, error.text);
        exits_vm_destroy(self);
        return NULL;
    }
    /* In this order, each exit past the baseline is one whose record is taken. */
    exits_vm_flush(self);
    VEC_PUSH(&source->vms, self);
    map_put(&source->by_pid, vm->identity.pid, self);
    self->ring.baseline = ring_counter_total(&self->ring);
    return self;
}

void exits_vm_destroy(struct exits_vm *vm)
{
    if (!vm)
        return;
    struct exits_source *source = vm->source;
    if (map_get(&source->by_pid, vm->identity.pid) == vm)
        map_remove(&source->by_pid, vm->identity.pid);
    for (size_t i = 0; i < source->vms.count; i++)
        if (source->vms.items[i] == vm)
            VEC_REMOVE(&source->vms, i);
    bpf_counter_deinit(&vm->bpf);
    ring_counter_deinit(&vm->ring);
    exit_tally_deinit(&vm->tally);
    vcpu_map_deinit(&vm->vcpus);
    exits_deinit(&vm->reading);
    free(vm);
}

static void read_ring(struct exits_vm *vm)
{
    /* The total first: then each exit in it has its record in a ring, or has lost it for good. */
    uint64_t total = ring_counter_total(&vm->ring);
    exits_vm_flush(vm);
    exit_tally_reach(&vm->tally, total);
    if (vm->tally.exits.lost)
        NOTIFY(vm->source, NOTICE_LOST,
               "%s: perf's ring overflowed: the total of exits is exact, but some have lost their reason and "
               "their time. " RING_VARIABLE " sets the ring's size",
               vm->identity.name);
}

const struct exits *exits_vm_read(struct exits_vm *vm)
{
    if (vm->source->method == METHOD_BPF)
        bpf_counter_read(&vm->bpf, &vm->tally);
    else
        read_ring(vm);
    vm->read_ns = vm->source->method == METHOD_BPF ? timeline_now_ns() : vm->source->stream.drained_ns;
    exit_tally_copy(&vm->tally, &vm->reading);
    if (vm->source->options.per_vcpu) {
        vcpu_map_update(&vm->vcpus, vm->source->broker, vm->identity.pid, &vm->tally);
        vcpu_map_split(&vm->vcpus, &vm->tally, &vm->reading);
    }
    return &vm->reading;
}

uint64_t exits_vm_read_ns(const struct exits_vm *vm)
{
    return vm->read_ns;
}

bool exits_vm_listen(struct exits_vm *vm, exits_listener *listener, void *context)
{
    vm->listener = listener;
    vm->listener_context = context;
    return vm->source->is_streaming;
}

void exits_vm_flush(struct exits_vm *vm)
{
    if (vm->source->is_streaming)
        exit_stream_drain(&vm->source->stream);
}

uint32_t exits_vm_vcpu_of(struct exits_vm *vm, uint32_t tid)
{
    exit_tally_thread(&vm->tally, tid);
    vcpu_map_update(&vm->vcpus, vm->source->broker, vm->identity.pid, &vm->tally);
    return vcpu_map_find(&vm->vcpus, tid);
}
