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
    bool is_starting;
    struct backoff retry;
    unsigned bpf_shortages;
    struct error bpf_error; /* why the present attempt cannot use BPF */

    struct exit_format format;
    struct bpf_source bpf;
    uv_timer_t *wrap_guard;
    struct exit_stream stream;
    VEC(struct exits_vm *) vms;
    struct map by_pid; /* those that are counting */
};

enum counter_stage {
    COUNTER_AWAITS_SOURCE,
    COUNTER_OPENING,
    COUNTER_OPEN,
    COUNTER_FAILED, /* for good, unless a retry is pending */
};

struct exits_vm {
    struct exits_source *source;
    enum counter_stage stage;
    struct backoff retry;
    void (*settled)(void *context);
    void *context;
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
    plan->allows[REQUEST_OPEN_EXIT_COUNTERS] = allows_ring;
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

    broker_forget(source->broker, source);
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
        if ((*vm)->stage == COUNTER_OPEN)
            bpf_counter_read(&(*vm)->bpf, &(*vm)->tally);
}

static void fail_vm(struct exits_vm *vm, bool may_retry)
{
    vm->stage = COUNTER_FAILED;
    if (may_retry)
        backoff_note_failure(&vm->retry);
    else
        backoff_reset(&vm->retry);
    vm->settled(vm->context);
}

static void on_opened(void *context, const struct error *failure)
{
    struct exits_vm *vm = context;
    struct exits_source *source = vm->source;
    if (failure) {
        bool may_retry = errno_is_transient(failure->code);
        if (failure->code != ESRCH)
            notices_say_first(source->notices, "%s: exits are not counted%s: %s", vm->identity.name,
                              may_retry ? " for now, and will be tried again" : "", failure->text);
        bpf_counter_deinit(&vm->bpf);
        fail_vm(vm, may_retry);
        return;
    }
    /* In this order, each exit past the baseline is one whose record is taken. */
    exits_vm_flush(vm);
    map_put(&source->by_pid, vm->identity.pid, vm);
    vm->ring.baseline = ring_counter_total(&vm->ring);
    vm->stage = COUNTER_OPEN;
    vm->settled(vm->context);
}

static void on_ring_counters(void *context, struct broker_message *reply, const struct error *failure)
{
    struct exits_vm *vm = context;
    if (reply) {
        vm->ring.fds = reply->fds;
        reply->fds = (int_vec){0};
    }
    on_opened(vm, failure);
}

static void open_counter(struct exits_vm *vm)
{
    struct exits_source *source = vm->source;
    const struct host_vmm *vmm = &vm->vcpus.vmm;
    vm->stage = COUNTER_OPENING;
    if (source->method == METHOD_BPF)
        bpf_counter_open(&vm->bpf, &source->bpf, vmm, on_opened, vm);
    else
        broker_send(vmm->broker, host_vmm_request(vmm, REQUEST_OPEN_EXIT_COUNTERS), on_ring_counters, vm);
}

/* Ends an attempt to start the source. One attempt serves all the VMs that ask at about the same time. */
static void decide(struct exits_source *source, enum exits_method method)
{
    source->method = method;
    source->is_starting = false;
    backoff_note_failure(&source->retry); /* it matters only if the method is still undecided */
    VEC_EACH(vm, &source->vms) {
        if ((*vm)->stage != COUNTER_AWAITS_SOURCE)
            continue;
        if (method == METHOD_BPF || method == METHOD_RING)
            open_counter(*vm);
        else
            fail_vm(*vm, method == METHOD_UNDECIDED);
    }
}

static void fail_to_start(struct exits_source *source, const struct error *error)
{
    bool is_denied = error->code == EACCES || error->code == EPERM;
    if (errno_is_transient(error->code))
        notices_say_first(source->notices, "exits are not counted for now, and will be tried again: %s",
                          error->text);
    else
        notices_say_once(
            source->notices, "exits are not counted: %s%s", error->text,
            is_denied
                ? ". That requires root, or CAP_PERFMON and CAP_BPF (on Debian and Ubuntu, CAP_SYS_ADMIN)"
                : "");
    decide(source, errno_is_transient(error->code) ? METHOD_UNDECIDED : METHOD_NONE);
}

static bool is_worth_waiting(struct exits_source *source, const struct error *error)
{
    return errno_is_transient(error->code) && ++source->bpf_shortages < BPF_ATTEMPTS;
}

/* Returns why it has failed, which is `failure` or `error`; or NULL. */
static const struct error *start_stream(struct exits_source *source, enum tap_kind kind,
                                        struct broker_message *reply, const struct error *failure,
                                        struct error *error)
{
    if (!reply)
        return failure;
    struct trace_tap *tap = trace_tap_create(broker_get_plan(source->broker), kind, reply, error);
    if (!tap)
        return error;
    exit_stream_start(&source->stream, source->loop, tap);
    return NULL;
}

static void on_attribution_tap(void *context, struct broker_message *reply, const struct error *failure)
{
    struct exits_source *source = context;
    struct error error;
    failure = start_stream(source, TAP_EXITS, reply, failure, &error);
    if (failure && is_worth_waiting(source, failure)) {
        fail_to_start(source, failure);
        return;
    }
    if (failure)
        notices_say_once(source->notices, "exits are not attributed: %s", failure->text);
    decide(source, METHOD_BPF);
}

static void on_counting_tap(void *context, struct broker_message *reply, const struct error *failure)
{
    struct exits_source *source = context;
    struct error error;
    failure = start_stream(source, counting_tap(&source->options), reply, failure, &error);
    if (failure) {
        fail_to_start(source, failure);
        return;
    }
    if (source->bpf_error.text[0])
        notices_say_once(
            source->notices,
            "exits are counted from perf's ring, which costs guests more, because BPF cannot be used: %s",
            source->bpf_error.text);
    if (source->options.mode == EXITS_DETAIL)
        notices_say_once(source->notices, "exits have no details: that needs BPF");
    decide(source, METHOD_RING);
}

static void go_on_without_bpf(struct exits_source *source)
{
    const struct broker_request request = {REQUEST_OPEN_TAP, .index = counting_tap(&source->options)};
    if (!broker_get_plan(source->broker)->allows[REQUEST_OPEN_EXIT_COUNTERS] ||
        is_worth_waiting(source, &source->bpf_error))
        fail_to_start(source, &source->bpf_error);
    else
        broker_send(source->broker, request, on_counting_tap, source);
}

static void go_on_with_bpf(struct exits_source *source)
{
    if (source->options.attribute)
        broker_send(source->broker, (struct broker_request){REQUEST_OPEN_TAP, .index = TAP_EXITS},
                    on_attribution_tap, source);
    else
        decide(source, METHOD_BPF);
}

static void on_program(void *context, struct broker_message *reply, const struct error *failure)
{
    struct exits_source *source = context;
    if (failure)
        source->bpf_error = *failure;
    if (failure || bpf_source_init(&source->bpf, source->broker, reply, &source->bpf_error) < 0) {
        go_on_without_bpf(source);
        return;
    }
    source->wrap_guard = loop_timer_create(source->loop, source);
    uv_timer_start(source->wrap_guard, on_wrap_guard, WRAP_GUARD_MS, WRAP_GUARD_MS);
    go_on_with_bpf(source);
}

static void on_format(void *context, struct broker_message *reply, const struct error *failure)
{
    struct exits_source *source = context;
    struct error error;
    struct broker_request load;
    source->bpf_error = (struct error){0};
    exit_format_deinit(&source->format);
    if (failure || exit_format_parse(&source->format, reply->data.items, reply->data.count - 1, &error) < 0)
        fail_to_start(source, failure ? failure : &error);
    else if (source->wrap_guard)
        go_on_with_bpf(source);
    else if (broker_get_plan(source->broker)->allows[REQUEST_LOAD_EXITS_PROGRAM] &&
             bpf_source_request(&source->format, &load, &source->bpf_error) == 0)
        broker_send(source->broker, load, on_program, source);
    else
        go_on_without_bpf(source);
}

static void start_vm(struct exits_vm *vm)
{
    struct exits_source *source = vm->source;
    vm->stage = COUNTER_AWAITS_SOURCE;
    if (source->method == METHOD_BPF || source->method == METHOD_RING) {
        open_counter(vm);
    } else if (source->method == METHOD_NONE ||
               (!source->is_starting && backoff_is_waiting(&source->retry))) {
        vm->stage = COUNTER_FAILED;
        vm->retry = source->method == METHOD_NONE ? (struct backoff){0} : source->retry;
    } else if (!source->is_starting) {
        source->is_starting = true;
        broker_send(source->broker, (struct broker_request){REQUEST_READ_TAP_FORMAT, .index = TAP_EXITS},
                    on_format, source);
    }
}

struct exits_vm *exits_vm_create(struct exits_source *source, const struct vm_process *vm,
                                 void (*settled)(void *context), void *context)
{
    struct exits_vm *self = NEW(struct exits_vm);
    *self = (struct exits_vm){source, .settled = settled, .context = context, .identity = vm->identity,
                              .vcpus.vmm = host_vmm_of(source->broker, vm)};
    exit_tally_init(&self->tally, &source->format, source->options.mode >= EXITS_TIME);
    if (source->options.per_vcpu || source->options.attribute)
        vcpu_map_update(&self->vcpus, &self->tally);
    VEC_PUSH(&source->vms, self);
    start_vm(self);
    return self;
}

bool exits_vm_is_settled(const struct exits_vm *vm)
{
    return vm->stage >= COUNTER_OPEN || backoff_is_pending(&vm->retry);
}

bool exits_vm_is_counting(const struct exits_vm *vm)
{
    return vm->stage == COUNTER_OPEN;
}

void exits_vm_destroy(struct exits_vm *vm)
{
    if (!vm)
        return;
    broker_forget(vm->source->broker, vm);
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
    if (vm->stage == COUNTER_FAILED && backoff_is_due(&vm->retry))
        start_vm(vm);
    if (vm->stage != COUNTER_OPEN)
        return NULL;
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
