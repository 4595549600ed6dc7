#include "collect/exits/exits.h"

#include <errno.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/parse.h"
#include "base/text.h"
#include "collect/exits/bpf_counter.h"
#include "collect/exits/exit_names.h"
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
    /* After this many shortages in a row, the ring is better than waiting for BPF. */
    BPF_ATTEMPTS = 5,
};

enum exits_method {
    METHOD_UNDECIDED,
    METHOD_BPF,
    METHOD_RING,
    METHOD_NONE,
};

struct exits_source {
    struct exits_options options;
    uv_loop_t *loop;
    struct broker *broker;
    struct notices *notices;
    enum exits_method method;
    struct backoff retry;
    unsigned bpf_shortages;

    struct exit_format format;
    struct bpf_source bpf;
    uv_timer_t *wrap_guard;
    struct exit_stream stream;
    VEC(struct exits_vm *) vms;
    struct map by_pid;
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
    device_range_vec devices;
    exits_listener *listener;
    void *listener_context;
};

static size_t choose_ring_size(struct notices *notices)
{
    const char *choice = getenv(RING_VARIABLE);
    struct error error;
    uint64_t kilobytes;
    if (choice && *choice) {
        if (parse_in_range(RING_VARIABLE, choice, 4, 256 * KB, &kilobytes, &error) == 0)
            return kilobytes * KB;
        notices_say_once(notices, "%s; it is ignored", error.text);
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

/* The stream that counting without BPF needs. */
static enum tap_kind counting_tap(const struct exits_options *options)
{
    return options->mode >= EXITS_TIME ? TAP_EXITS_AND_ENTRIES : TAP_EXITS;
}

void exits_source_plan(struct broker_plan *plan, const struct exits_options *options, struct notices *notices)
{
    const char *choice = getenv(SOURCE_VARIABLE);
    bool allows_bpf = !choice || !text_equal(choice, "ring"),
         allows_ring = !choice || !text_equal(choice, "bpf");
    if (choice && *choice && allows_bpf && allows_ring)
        notices_say_once(notices, SOURCE_VARIABLE " is ignored: it must be bpf or ring");
    size_t ring_size = choose_ring_size(notices);
    if (!plan->allows[REQUEST_SCAN])
        return;

    plan->exits_mode = options->mode;
    plan->allows[REQUEST_LOAD_EXITS_PROGRAM] = plan->allows[REQUEST_WATCH_EXITS] = allows_bpf;
    plan->allows[REQUEST_GROW_EXIT_BANKS] = plan->allows[REQUEST_UNWATCH_EXITS] = allows_bpf;
    plan->allows[REQUEST_OPEN_EXIT_COUNTER] = allows_ring;
    broker_plan_allow_tap(plan, TAP_EXITS, ring_size);
    broker_plan_allow_tap(plan, counting_tap(options), ring_size);
}

struct exits_source *exits_source_create(const struct exits_options *options, uv_loop_t *loop,
                                         struct broker *broker, struct notices *notices)
{
    struct exits_source *source = NEW(struct exits_source);
    *source = (struct exits_source){.options = *options, .loop = loop, .broker = broker, .notices = notices};
    source->stream = (struct exit_stream){.format = &source->format, .handle = on_event, .context = source};
    return source;
}

void exits_source_destroy(struct exits_source *source)
{
    if (!source)
        return;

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

static int start_bpf(struct exits_source *source, struct error *error)
{
    if (source->wrap_guard)
        return 0;
    if (bpf_source_load(&source->bpf, source->broker, &source->format, error) < 0)
        return -1;
    source->wrap_guard = loop_timer_create(source->loop, source);
    uv_timer_start(source->wrap_guard, on_wrap_guard, WRAP_GUARD_MS, WRAP_GUARD_MS);
    return 0;
}

static int read_format(struct exits_source *source, struct error *error)
{
    byte_vec text = {0};
    exit_format_deinit(&source->format);
    int result = trace_tap_format(source->broker, TAP_EXITS, &text, error);
    if (result == 0)
        result = exit_format_parse(&source->format, text.items, text.count, error);
    VEC_FREE(&text);
    return result;
}

static enum exits_method fail_to_start(struct exits_source *source, const struct error *error)
{
    bool is_denied = error->code == EACCES || error->code == EPERM;
    if (errno_is_transient(error->code)) {
        notices_say_first(source->notices, "exits are not counted for now, and will be tried again: %s",
                          error->text);
        return METHOD_UNDECIDED;
    }
    notices_say_once(
        source->notices, "exits are not counted: %s%s", error->text,
        is_denied ? ". That requires root, or CAP_PERFMON and CAP_BPF (on Debian and Ubuntu, CAP_SYS_ADMIN)"
                  : "");
    return METHOD_NONE;
}

static enum exits_method start_attribution(struct exits_source *source)
{
    struct error error;
    if (!source->options.attribute ||
        exit_stream_start(&source->stream, source->loop, source->broker, TAP_EXITS, &error) == 0)
        return METHOD_BPF;
    if (errno_is_transient(error.code) && ++source->bpf_shortages < BPF_ATTEMPTS)
        return fail_to_start(source, &error);
    notices_say_once(source->notices, "exits are not attributed: %s", error.text);
    return METHOD_BPF;
}

static enum exits_method start(struct exits_source *source)
{
    const bool *allows = broker_get_plan(source->broker)->allows;
    struct error error = {0}, bpf_error = {0};
    if (read_format(source, &error) < 0)
        return fail_to_start(source, &error);
    if (allows[REQUEST_LOAD_EXITS_PROGRAM] && start_bpf(source, &bpf_error) == 0)
        return start_attribution(source);
    if (!allows[REQUEST_OPEN_EXIT_COUNTER] ||
        (errno_is_transient(bpf_error.code) && ++source->bpf_shortages < BPF_ATTEMPTS))
        return fail_to_start(source, &bpf_error);

    if (exit_stream_start(&source->stream, source->loop, source->broker, counting_tap(&source->options),
                          &error) < 0)
        return fail_to_start(source, &error);
    if (allows[REQUEST_LOAD_EXITS_PROGRAM])
        notices_say_once(
            source->notices,
            "exits are counted from perf's ring, which costs guests more, because BPF cannot be used: %s",
            bpf_error.text);
    if (source->options.mode == EXITS_DETAIL)
        notices_say_once(source->notices, "exits have no details: that needs BPF");
    return METHOD_RING;
}

/* One attempt serves all the VMs that ask at about the same time. */
static void start_if_due(struct exits_source *source)
{
    if (source->method != METHOD_UNDECIDED || backoff_is_waiting(&source->retry))
        return;
    source->method = start(source);
    backoff_note_failure(&source->retry); /* it matters only if the method is still undecided */
}

static int open_counter(struct exits_vm *vm, struct error *error)
{
    if (vm->source->method == METHOD_BPF)
        return bpf_counter_init(&vm->bpf, &vm->source->bpf, &vm->vcpus.vmm, error);
    return ring_counter_open(&vm->ring, &vm->vcpus.vmm, error);
}

struct exits_vm *exits_vm_create(struct exits_source *source, const struct vm_process *vm, bool *may_retry)
{
    start_if_due(source);
    *may_retry = source->method == METHOD_UNDECIDED;
    if (source->method == METHOD_UNDECIDED || source->method == METHOD_NONE)
        return NULL;

    struct exits_vm *self = NEW(struct exits_vm);
    struct error error;
    self->source = source;
    self->identity = vm->identity;
    self->vcpus.vmm = host_vmm_of(source->broker, vm);
    exit_tally_init(&self->tally, &source->format, source->options.mode >= EXITS_TIME);
    if (open_counter(self, &error) < 0) {
        *may_retry = errno_is_transient(error.code);
        if (error.code != ESRCH)
            notices_say_first(source->notices, "%s: exits are not counted%s: %s", vm->identity.name,
                              *may_retry ? " for now, and will be tried again" : "", error.text);
        exits_vm_destroy(self);
        return NULL;
    }
    if (source->options.per_vcpu || source->options.attribute)
        vcpu_map_update(&self->vcpus, &self->tally);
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
    VEC_FREE(&vm->devices);
    free(vm);
}

static void read_ring(struct exits_vm *vm)
{
    /* The total first: then each exit in it has its record in a ring, or has lost it for good. */
    uint64_t total = ring_counter_total(&vm->ring);
    exits_vm_flush(vm);
    exit_tally_reach(&vm->tally, total);
    if (vm->tally.exits.lost)
        notices_say_first(
            vm->source->notices,
            "%s: perf's ring overflowed: the total of exits is exact, but some have lost their reason and "
            "their time. " RING_VARIABLE " sets the ring's size",
            vm->identity.name);
}

const struct exits *exits_vm_read(struct exits_vm *vm)
{
    if (vm->source->method == METHOD_RING)
        read_ring(vm);
    else if (!bpf_counter_read(&vm->bpf, &vm->tally))
        return NULL;
    vm->read_ns = vm->source->method == METHOD_BPF ? timeline_now_ns() : vm->source->stream.drained_ns;
    exit_tally_copy(&vm->tally, &vm->reading);
    vm->reading.detailed = vm->source->method == METHOD_BPF && vm->source->options.mode == EXITS_DETAIL;
    VEC_EACH(reason, &vm->reading.reasons)
        VEC_EACH(detail, &reason->details)
            exit_names_describe(detail, &vm->devices);
    if (vm->source->options.per_vcpu) {
        vcpu_map_update(&vm->vcpus, &vm->tally);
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
    return vm->source->stream.tap != NULL;
}

void exits_vm_flush(struct exits_vm *vm)
{
    if (vm->source->stream.tap)
        exit_stream_drain(&vm->source->stream);
}

uint32_t exits_vm_vcpu_of(struct exits_vm *vm, uint32_t tid)
{
    exit_tally_thread(&vm->tally, tid);
    vcpu_map_update(&vm->vcpus, &vm->tally);
    return vcpu_map_find(&vm->vcpus, tid);
}

void exits_vm_set_devices(struct exits_vm *vm, device_range_vec *devices)
{
    VEC_FREE(&vm->devices);
    vm->devices = *devices;
    *devices = (device_range_vec){0};
}
