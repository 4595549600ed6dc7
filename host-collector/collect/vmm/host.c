#include "collect/vmm/host.h"

#include <sys/stat.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/map.h"
#include "base/pressure.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "collect/vmm/host_events.h"
#include "collect/vmm/host_resources.h"
#include "collect/vmm/host_times.h"
#include "collect/vmm/polling.h"
#include "collect/vmm/steal_split.h"
#include "collect/vmm/throttle.h"
#include "perf/catalog.h"
#include "perf/counter.h"
#include "privsep/steal_layout.h"

/* A survey reads files of every thread, so it is done ever less often while a VM stays as it is. */
#define SURVEY_SOONEST_NS (50 * NS_PER_MS)
#define SURVEY_CHANGING_NS (10 * NS_PER_SECOND)
#define SURVEY_STEADY_NS (60 * NS_PER_SECOND)
#define SURVEY_SLOWING 5 /* the next survey comes after this many times the age of the last change */
/*
 * A vCPU that is plugged in counts among the VMM's other threads until a survey finds it. So there is one at
 * once when those have run this long since the last: with a changed number of threads, and with the same
 * number.
 */
#define SUSPECT_RUN_CHANGED_NS (10 * NS_PER_MS)
#define SUSPECT_RUN_STEADY_NS (500 * NS_PER_MS)
/* The scheduler counts a throttled thread as waiting. After this much waiting, a new quota is looked for. */
#define UNEXPLAINED_WAIT_NS (10 * NS_PER_MS)

/* While a VM goes on waiting as much as it did at the last look, the next look is this much later. */
#define STEADY_WAIT_NS (30 * NS_PER_SECOND)

enum {
    MOUNTINFO_MAX = 1 << 24,
    LINKS_WITHOUT_THREADS = 2, /* /proc/PID/task has one more link for each thread */
};

struct host_source {
    struct broker *broker;
    struct notices *notices;
    bool per_vcpu;
    void (*progress)(void *context);
    void *context;
    bool has_read_mounts;
    struct cgroup_mount cgroups;
    struct host_events *events;
    struct host_resources resources;
    bool has_asked_for_steal, attributes_steal;
    struct map splits; /* a VMM's pid to its struct steal_split */
    size_t awaited;    /* the requests of ticks that the broker has not answered */
    bool is_late;      /* some of them are of an earlier tick, so this one asks for nothing */
    bool is_in_tick;
};

struct host_vm {
    struct host_source *source;
    struct host_vmm vmm;
    char name[VM_NAME_SIZE];
    bool is_hidden;       /* it is another user's, and not even its executable can be seen */
    int tasks;            /* /proc/PID/task, which stays this process's whoever gets the pid later; or -1 */
    struct backoff retry; /* pending while a shortage keeps something from being measured */

    bool is_surveying, may_have_new_vcpus;
    bool has_moved;                 /* to another cgroup, since the last survey */
    uint64_t changed_ns;            /* CLOCK_MONOTONIC: when it last had more threads than ever before */
    uint64_t surveyed_ns;           /* when the last survey began */
    uint64_t threads, peak_threads; /* at that time */
    uint64_t surveyed_vmm_ns;       /* the reading's vmm_run_ns when the last survey ended */
    bool lacks_vcpus;               /* the last survey left a vCPU's thread unknown */
    pid_t cgroup_tid;               /* a vCPU's thread if one is known, and else the VMM's first */

    struct host_times *times;
    struct vm_events events;
    struct throttle throttle;
    struct polling polling;
    struct steal_split steal;
    struct vm_resources resources;
    uint64_t explained_wait_ns; /* of the vCPUs' wait time, the part for which quotas have been looked for */
    uint64_t unexplained_ns;    /* the rest, while a look is under way */
    bool is_looking;
    uint64_t last_wait_ns;                     /* at the tick before */
    uint64_t looked_ns, waited_before_look_ns; /* when the last look was, and the waiting in its interval */
    struct host_reading reading;
};

static int encode_event(const char *name, struct host_event *event, struct error *error)
{
    struct error cause;
    TEXT_COPY(event->name, name);
    if (perf_encode(name, &event->encoding, &cause) < 0) {
        event->refusal = perf_status_of_errno(cause.code) == EVENT_DENIED ? cause.code : 0;
        return event->refusal ? 0 : error_set(error, "--host-events: %s", cause.text);
    }
    if (event->encoding.pinned)
        return error_set(
            error, "--host-events: %s: a pinned event could take a guest's counters; leave out :D", name);
    /* The kernel's own events happen in host mode; a clock or an MSR runs on in both. */
    const struct perf_event_attr *attr = &event->encoding.attrs[0];
    bool in_host_mode =
        attr->type == PERF_TYPE_TRACEPOINT || (attr->type == PERF_TYPE_SOFTWARE && !perf_attr_is_clock(attr));
    if (!event->encoding.hardware && !in_host_mode)
        return error_set(error,
                         "--host-events: %s cannot tell guest mode from host mode; "
                         "the vCPUs' and the VMM's run time are shown without it",
                         name);
    return 0;
}

int host_source_plan(struct broker_plan *plan, const event_spec_vec *events, bool are_default,
                     struct error *error)
{
    const struct perf_machine machine = perf_this_machine();
    event_spec_vec expanded = *events;
    VEC_UNSHARE(&expanded);
    perf_expand_patterns(&machine, &expanded);
    int result = 0;
    for (size_t i = 0; result == 0 && i < expanded.count; i++) {
        struct host_event *event = VEC_ADD(&plan->host_events);
        event->is_default = are_default;
        result = encode_event(expanded.items[i].name, event, error);
    }
    VEC_FREE(&expanded);
    if (result < 0)
        return -1;
    /* Without discovery no guest has a host side. */
    bool has_vms = plan->allows[REQUEST_SCAN];
    plan->allows[REQUEST_SURVEY_THREADS] = plan->allows[REQUEST_READ_CGROUP] = has_vms;
    plan->allows[REQUEST_START_HOST_EVENTS] = plan->allows[REQUEST_STOP_HOST_EVENT] =
        plan->allows[REQUEST_READ_HOST_EVENTS] = has_vms && events->count;
    host_resources_plan(plan);
    return 0;
}

void host_source_plan_steal(struct broker_plan *plan)
{
    plan->allows[REQUEST_LOAD_STEAL_PROGRAM] = plan->allows[REQUEST_TAKE_VCPU_WAITS] =
        plan->allows[REQUEST_SCAN];
}

struct host_source *host_source_create(struct broker *broker, struct notices *notices, bool per_vcpu,
                                       void (*progress)(void *context), void *context)
{
    struct host_source *source = NEW(struct host_source);
    *source = (struct host_source){broker,
                                   notices,
                                   per_vcpu,
                                   progress,
                                   context,
                                   .events = host_events_create(broker, notices),
                                   .resources.broker = broker};
    return source;
}

void host_source_destroy(struct host_source *source)
{
    broker_forget(source->broker, source);
    host_events_destroy(source->events);
    host_resources_deinit(&source->resources);
    map_deinit(&source->splits);
    free(source);
}

/* Returns false after a shortage. */
static bool read_mounts(struct host_source *source)
{
    if (source->has_read_mounts)
        return true;
    byte_vec mounts = {0};
    int result = file_read_all(&mounts, MOUNTINFO_MAX, "/proc/self/mountinfo");
    source->has_read_mounts = result == 0 || !errno_is_transient(errno);
    if (result == 0)
        cgroup_mount_parse((const char *)mounts.items, &source->cgroups);
    VEC_FREE(&mounts);
    return source->has_read_mounts;
}

/* 0 once the VMM has gone. */
static uint64_t count_threads(const struct host_vm *vm)
{
    struct stat status;
    return fstat(vm->tasks, &status) == 0 ? quantity_rise(LINKS_WITHOUT_THREADS, status.st_nlink) : 0;
}

static bool has_unnumbered_vcpu(const struct host_survey *survey)
{
    VEC_EACH(thread, &survey->threads) {
        if (thread->role == THREAD_VCPU && thread->vcpu == VCPU_UNNUMBERED)
            return true;
    }
    return false;
}

static void note_failure(struct host_vm *vm, const struct error *error)
{
    if (errno_is_transient(error->code)) {
        backoff_note_failure(&vm->retry);
        notices_say_first(vm->source->notices,
                          "%s: its host side is not measured for now, and will be tried again: %s", vm->name,
                          error->text);
        return;
    }
    backoff_reset(&vm->retry);
    if (error->code != ESRCH)
        notices_say_first(vm->source->notices, "%s: its host side is not measured: %s", vm->name,
                          error->text);
}

/* A VM that has only just started is not worth a notice: its vCPUs are about to run. */
static void report_unknown_vcpus(const struct host_vm *vm)
{
    if (!vm->lacks_vcpus || vm->surveyed_ns - vm->changed_ns < 500 * NS_PER_MS)
        return;
    const char *loss = vm->reading.vcpu_run_ns == UNMEASURED ? "vCPU times are not measured"
                                                             : "some vCPUs have no times of their own";
    const char *cause = vm->is_hidden ? "finding another user's vCPU threads requires root"
                                      : "the vCPU threads cannot all be told from the VMM's other threads";
    notices_say_once(vm->source->notices,
                     "%s: %s: %s, unless they have names (QEMU: -name NAME,debug-threads=on)", vm->name, loss,
                     cause);
}

static void follow_survey(struct host_vm *vm, const struct host_survey *survey)
{
    struct host_source *source = vm->source;
    vm->lacks_vcpus = !survey->head.vcpus_complete || (source->per_vcpu && has_unnumbered_vcpu(survey));
    VEC_EACH(thread, &survey->threads)
        if (thread->role == THREAD_VCPU)
            vm->cgroup_tid = thread->tid;

    if (vm->tasks < 0) {
        vm->tasks = host_survey_take(survey, survey->head.tasks);
        vm->threads = vm->peak_threads = count_threads(vm);
        polling_init(&vm->polling, host_survey_take(survey, survey->head.statistics));
    }
    bool is_complete = !host_events_await_survey(source->events, survey);
    is_complete &=
        read_mounts(source) && throttle_follow(&vm->throttle, &source->cgroups,
                                               (const char *)survey->cgroups.items, survey->cgroups.count);
    vm_resources_follow(&vm->resources, survey, &source->cgroups, vm->tasks);
    host_times_follow(vm->times, survey);
    if (is_complete)
        backoff_reset(&vm->retry);
    else
        backoff_note_failure(&vm->retry);
    host_times_report(vm->times, source->per_vcpu, &vm->reading);
    vm->surveyed_vmm_ns = vm->reading.vmm_run_ns;
    report_unknown_vcpus(vm);
}

static void on_survey(void *context, struct broker_message *reply, const struct error *failure)
{
    struct host_vm *vm = context;
    vm->is_surveying = vm->may_have_new_vcpus = false;
    if (reply) {
        struct host_survey survey = {0};
        host_survey_init(&survey, reply);
        follow_survey(vm, &survey);
        host_survey_deinit(&survey);
    } else {
        note_failure(vm, failure);
    }
    vm->source->progress(vm->source->context);
}

static bool may_hide_a_vcpu(const struct host_vm *vm, uint64_t threads)
{
    uint64_t run_ns = quantity_rise(vm->surveyed_vmm_ns, vm->reading.vmm_run_ns);
    return run_ns != UNMEASURED &&
           run_ns >= (threads != vm->threads ? SUSPECT_RUN_CHANGED_NS : SUSPECT_RUN_STEADY_NS);
}

static void start_survey(struct host_vm *vm, uint64_t threads)
{
    vm->surveyed_ns = clock_monotonic_ns();
    bool has_grown = vm->tasks < 0 || threads > vm->peak_threads;
    vm->may_have_new_vcpus = has_grown || vm->lacks_vcpus || may_hide_a_vcpu(vm, threads);
    if (has_grown)
        vm->changed_ns = vm->surveyed_ns;
    vm->threads = threads;
    vm->peak_threads = MAX(vm->peak_threads, threads);
    vm->has_moved = false;
    vm->is_surveying = true;
    host_events_start(vm->source->events);
    struct broker_request request = host_vmm_request(&vm->vmm, REQUEST_SURVEY_THREADS);
    request.value = SURVEY_OPENS_THREADS | (vm->tasks < 0 ? SURVEY_OPENS_STATISTICS : 0);
    broker_send(vm->vmm.broker, request, on_survey, vm);
}

static bool survey_is_due(const struct host_vm *vm, uint64_t threads)
{
    if (vm->tasks < 0)
        return !vm->is_surveying && backoff_is_due(&vm->retry);
    if (vm->is_surveying || !threads || (backoff_is_waiting(&vm->retry) && threads <= vm->peak_threads))
        return false;
    uint64_t longest = vm->lacks_vcpus || threads != vm->threads ? SURVEY_CHANGING_NS : SURVEY_STEADY_NS;
    longest += longest / 64 * (vm->vmm.pid % 32); /* so that VMs found together do not fall due together */
    uint64_t pause = threads > vm->peak_threads || may_hide_a_vcpu(vm, threads)
                         ? 0
                         : MIN(SURVEY_SLOWING * (vm->surveyed_ns - vm->changed_ns), longest);
    return vm->has_moved || backoff_is_due(&vm->retry) ||
           clock_monotonic_ns() - vm->surveyed_ns >= MAX(pause, SURVEY_SOONEST_NS);
}

void host_source_leave_counters(struct host_source *source, size_t for_guest)
{
    host_events_leave_counters(source->events, for_guest);
}

static void on_steal_program(void *context, struct broker_message *reply, const struct error *failure)
{
    struct host_source *source = context;
    source->attributes_steal = reply != NULL;
    if (!reply)
        notices_say_once(source->notices, "steal is not attributed: %s", failure->text);
}

/* A lane's requests are answered in order, so the program is there for the VM's first survey. */
static void follow_steal(struct host_vm *vm)
{
    struct host_source *source = vm->source;
    if (!broker_get_plan(source->broker)->allows[REQUEST_LOAD_STEAL_PROGRAM])
        return;
    map_put(&source->splits, vm->vmm.pid, &vm->steal);
    if (!source->has_asked_for_steal)
        broker_send(source->broker, (struct broker_request){.kind = REQUEST_LOAD_STEAL_PROGRAM},
                    on_steal_program, source);
    source->has_asked_for_steal = true;
}

struct host_vm *host_vm_create(struct host_source *source, const struct vm_process *process)
{
    struct host_vm *vm = NEW(struct host_vm);
    vm->source = source;
    vm->vmm = host_vmm_of(source->broker, process);
    TEXT_COPY(vm->name, process->identity.name);
    vm->is_hidden = !process->identity.exe[0];
    vm->tasks = -1;
    polling_init(&vm->polling, -1);
    vm->cgroup_tid = (pid_t)vm->vmm.pid;
    figures_clear_named(SOURCE_HOST, &vm->reading);
    vm->times = host_times_create(&vm->vmm, source->notices);
    follow_steal(vm);
    vm_resources_init(&vm->resources, &source->resources, &vm->vmm);
    start_survey(vm, 0);
    return vm;
}

void host_vm_destroy(struct host_vm *vm)
{
    if (!vm)
        return;
    broker_forget(vm->vmm.broker, vm);
    scope_close(&vm->tasks);
    host_times_destroy(vm->times);
    vm->source->awaited -= vm->is_looking;
    vm_events_deinit(&vm->events);
    polling_deinit(&vm->polling);
    throttle_deinit(&vm->throttle);
    if (map_get(&vm->source->splits, vm->vmm.pid) == &vm->steal)
        map_remove(&vm->source->splits, vm->vmm.pid);
    steal_split_deinit(&vm->steal);
    vm_resources_deinit(&vm->resources);
    lists_release(vm->reading.lists, HOST_LIST_COUNT);
    VEC_FREE(&vm->reading.events);
    VEC_FREE(&vm->reading.by_vcpu);
    free(vm);
}

bool host_vm_is_settled(const struct host_vm *vm)
{
    return !vm->may_have_new_vcpus;
}

static void ask(struct host_source *source, struct broker_request request, broker_reply_fn *done,
                void *context)
{
    source->awaited++;
    broker_send(source->broker, request, done, context);
}

static void note_answer(struct host_source *source)
{
    source->awaited--;
    source->progress(source->context);
}

/* The VM may have been given a quota, or been moved to a cgroup that has one. */
static void on_cgroup(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    struct host_vm *vm = context;
    const char *cgroup = reply && reply->data.count ? (const char *)reply->data.items : "";
    if (throttle_look_for_quotas(&vm->throttle, &vm->source->cgroups, cgroup, vm->unexplained_ns))
        vm->has_moved = true;
    vm->is_looking = false;
    note_answer(vm->source);
}

/* Reading every cgroup above every VM at each tick would cost more than all the rest. */
static void read_throttling(struct host_vm *vm, bool is_last)
{
    uint64_t wait_ns = quantity_or_zero(vm->reading.vcpu_wait_ns), now_ns = clock_monotonic_ns();
    throttle_sample(&vm->throttle);
    /* A known quota explains waiting, but throttling beyond the waiting must not hide a later quota. */
    uint64_t throttled_ns = throttle_pending_ns(&vm->throttle);
    uint64_t waited_ns = quantity_rise(vm->last_wait_ns + throttled_ns, wait_ns);
    vm->last_wait_ns = wait_ns;
    vm->waited_before_look_ns = MIN(vm->waited_before_look_ns, 2 * waited_ns);
    vm->explained_wait_ns = MIN(vm->explained_wait_ns + throttled_ns, wait_ns);
    bool is_due = wait_ns - vm->explained_wait_ns >= UNEXPLAINED_WAIT_NS &&
                  (waited_ns >= vm->waited_before_look_ns * 5 / 4 + UNEXPLAINED_WAIT_NS ||
                   now_ns - vm->looked_ns >= STEADY_WAIT_NS);
    if (vm->tasks < 0 || vm->is_looking || (!is_last && !is_due))
        return;
    vm->unexplained_ns = wait_ns - vm->explained_wait_ns;
    vm->explained_wait_ns = wait_ns;
    vm->waited_before_look_ns = waited_ns;
    vm->looked_ns = now_ns;
    vm->is_looking = true;
    struct broker_request request = host_vmm_request(&vm->vmm, REQUEST_READ_CGROUP);
    request.tid = (uint32_t)vm->cgroup_tid;
    ask(vm->source, request, on_cgroup, vm);
}

/* A broker that still owes an answer is not waited for again. */
static void begin_tick(struct host_source *source)
{
    if (!source->is_in_tick)
        source->is_late = source->awaited > 0;
    source->is_in_tick = true;
}

void host_vm_read(struct host_vm *vm, bool is_last)
{
    begin_tick(vm->source);
    uint64_t threads = vm->tasks < 0 ? 0 : count_threads(vm);
    host_times_sample(vm->times, threads > 0);
    host_times_report(vm->times, vm->source->per_vcpu, &vm->reading);
    read_throttling(vm, is_last);
    polling_read(&vm->polling, is_last, &vm->reading);
    if (survey_is_due(vm, threads))
        start_survey(vm, threads);
}

static void on_events(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    struct host_source *source = context;
    host_events_take(source->events, reply && !source->is_late ? &reply->data : NULL);
    note_answer(source);
}

static void on_waits(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    struct host_source *source = context;
    for (size_t at = 0; reply && at < reply->data.count; at += sizeof(struct vcpu_wait)) {
        struct vcpu_wait wait;
        memcpy(&wait, reply->data.items + at, sizeof wait);
        struct steal_split *split = map_get(&source->splits, wait.vmm);
        if (wait.kind != WAIT_OF_VCPU)
            host_resources_charge(&source->resources, &wait);
        else if (split)
            steal_split_charge(split, wait.holder);
    }
    if (reply && reply->data.count / sizeof(struct vcpu_wait) >= STEAL_CHARGES)
        notices_say_once(
            source->notices,
            "more than %d pairs of a VM and a holder of its CPUs came up in one interval, so some "
            "steal is not attributed; measure fewer VMs, or with a shorter -I",
            STEAL_CHARGES);
    note_answer(source);
}

static void on_storage_use(void *context, struct broker_message *reply, const struct error *failure)
{
    (void)failure;
    struct host_source *source = context;
    if (reply && !source->is_late)
        host_resources_take_use(&source->resources, &reply->data);
    note_answer(source);
}

void host_source_read(struct host_source *source)
{
    begin_tick(source);
    source->is_in_tick = false;
    host_events_take(source->events, NULL);
    if (source->resources.vms.count)
        host_machine_read(&source->resources.machine);
    if (source->is_late)
        return;
    if (source->resources.counts_requests)
        ask(source, (struct broker_request){.kind = REQUEST_TAKE_STORAGE_USE}, on_storage_use, source);
    if (host_events_are_counted(source->events))
        ask(source, (struct broker_request){.kind = REQUEST_READ_HOST_EVENTS}, on_events, source);
    if (source->attributes_steal)
        ask(source, (struct broker_request){.kind = REQUEST_TAKE_VCPU_WAITS}, on_waits, source);
}

bool host_source_is_read(const struct host_source *source)
{
    return !source->awaited || source->is_late;
}

const struct host_reading *host_vm_finish_reading(struct host_vm *vm)
{
    struct host_reading *reading = &vm->reading;
    vm_events_read(&vm->events, vm->source->events, &vm->vmm, reading);
    reading->throttled_ns = throttle_total(&vm->throttle, &reading->cpu_quotas);
    /* A VM that lives on has only moved to another cgroup. */
    if (vm->throttle.vanished && reading->vcpu_run_ns == UNMEASURED)
        reading->throttled_ns = UNMEASURED;
    reading->waited_for.is_measured = vm->source->attributes_steal;
    bool may_be_sleep = pressure_may_count_sleep_as_waiting();
    if (reading->waited_for.is_measured)
        steal_split_advance(&vm->steal, may_be_sleep, reading);
    bool is_unsure = may_be_sleep && !reading->waited_for.is_measured;
    reading->vcpu_wait_estimate_ns =
        is_unsure || reading->vcpu_wait_ns == UNMEASURED ? reading->vcpu_wait_ns : 0;
    vm_resources_read(&vm->resources, vm->tasks, reading);
    return vm->tasks >= 0 || backoff_is_pending(&vm->retry) ? reading : NULL;
}
