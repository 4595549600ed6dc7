#include "collect/vmm/host.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "collect/vmm/host_events.h"
#include "collect/vmm/host_times.h"
#include "collect/vmm/throttle.h"
#include "perf/counter.h"

/* A survey reads files of every thread, so it is done ever less often while a VM stays as it is. */
#define SURVEY_SOONEST_NS (50 * NS_PER_MS)
#define SURVEY_RESTLESS_NS (10 * NS_PER_SECOND)
#define SURVEY_CALM_NS (60 * NS_PER_SECOND)

enum {
    MOUNTINFO_MAX = 1 << 24,
    LINKS_WITHOUT_THREADS = 2, /* /proc/PID/task has one more link for each thread */
};

struct host_source {
    struct host_service service;
    bool per_vcpu;
    struct cgroup_mount cgroups;
    struct notices notices;
};

struct host_vm {
    struct host_source *source;
    struct host_vmm vmm;
    char name[VM_NAME_SIZE];
    bool is_strangers; /* not even its executable can be seen */
    int tasks;         /* /proc/PID/task, which stays this process's whoever gets the pid later */

    uint64_t changed_ns,
        surveyed_ns; /* CLOCK_MONOTONIC: when it last had more threads than ever; the last survey */
    uint64_t threads, peak_threads; /* at the last survey */
    bool unsettled;                 /* the last survey left a vCPU's thread unknown */

    struct host_times *times;
    struct host_events *events;
    struct throttle throttle;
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

static bool has_event(const struct host_service *service, const char *name)
{
    VEC_EACH(event, &service->events) {
        if (text_equal(event->name, name))
            return true;
    }
    return false;
}

struct host_source *host_source_create(const event_spec_vec *events, bool per_vcpu, struct broker_plan *plan,
                                       struct error *error)
{
    struct host_source *source = NEW(struct host_source);
    source->per_vcpu = per_vcpu;
    VEC_EACH(spec, events) {
        if (!has_event(&source->service, spec->name) &&
            encode_event(spec->name, VEC_ADD(&source->service.events), error) < 0) {
            host_source_destroy(source);
            return NULL;
        }
    }
    byte_vec mounts = {0};
    if (file_read_all(&mounts, MOUNTINFO_MAX, "/proc/self/mountinfo") == 0)
        cgroup_mount_parse((const char *)mounts.items, &source->cgroups);
    VEC_FREE(&mounts);
    host_service_plan(&source->service, plan);
    return source;
}

void host_source_destroy(struct host_source *source)
{
    if (!source)
        return;
    host_service_deinit(&source->service);
    notices_deinit(&source->notices);
    free(source);
}

const char *host_source_take_notice(struct host_source *source)
{
    return notices_take(&source->notices);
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

static void survey_vm(struct host_vm *vm, uint64_t threads, uint64_t now)
{
    if (threads > vm->peak_threads)
        vm->changed_ns = now;
    vm->surveyed_ns = now;
    vm->threads = threads;
    vm->peak_threads = MAX(vm->peak_threads, threads);

    struct host_survey survey = {0};
    if (host_vmm_survey(&vm->vmm, &survey, NULL) < 0)
        return;
    vm->unsettled = !survey.vcpus_complete || (vm->source->per_vcpu && has_unnumbered_vcpu(&survey));
    host_events_follow(vm->events, &survey);
    throttle_follow(&vm->throttle, &vm->source->cgroups, (const char *)survey.cgroups.items,
                    survey.cgroups.count);
    host_times_follow(vm->times, &survey);
    host_survey_deinit(&survey);
}

static bool survey_is_due(const struct host_vm *vm, uint64_t threads, uint64_t now)
{
    uint64_t longest = vm->unsettled || threads != vm->threads ? SURVEY_RESTLESS_NS : SURVEY_CALM_NS;
    longest += longest / 64 * (vm->vmm.pid % 32); /* so that VMs found together do not fall due together */
    uint64_t pause = threads > vm->peak_threads ? 0 : MIN(vm->surveyed_ns - vm->changed_ns, longest);
    return now - vm->surveyed_ns >= MAX(pause, SURVEY_SOONEST_NS);
}

struct host_vm *host_vm_create(struct host_source *source, struct broker *broker,
                               const struct vm_process *process)
{
    struct host_vm *vm = NEW(struct host_vm);
    vm->source = source;
    vm->vmm = (struct host_vmm){&source->service, broker, process->identity.pid, process->start_ticks};
    TEXT_COPY(vm->name, process->identity.name);
    vm->is_strangers = !process->identity.exe[0];

    struct error error;
    vm->tasks = host_vmm_open_tasks(&vm->vmm, &error);
    if (vm->tasks < 0) {
        if (error.code != ESRCH)
            notices_add(&source->notices, "a VM's host side is not measured: %s", error.text);
        return vm;
    }
    vm->times = host_times_create(&vm->vmm, &source->notices);
    vm->events = host_events_create(&vm->vmm, &source->notices);
    survey_vm(vm, count_threads(vm), clock_monotonic_ns());
    return vm;
}

void host_vm_destroy(struct host_vm *vm)
{
    if (!vm)
        return;
    if (vm->tasks >= 0)
        close(vm->tasks);
    host_times_destroy(vm->times);
    host_events_destroy(vm->events);
    throttle_deinit(&vm->throttle);
    VEC_FREE(&vm->reading.events);
    VEC_FREE(&vm->reading.by_vcpu);
    free(vm);
}

/* A VM that has only just started is not worth a notice: its vCPUs are about to run. */
static void tell_of_unknown_vcpus(const struct host_vm *vm)
{
    if (!vm->unsettled || vm->surveyed_ns - vm->changed_ns < 500 * NS_PER_MS)
        return;
    const char *loss = vm->reading.vcpu_run_ns == UNMEASURED ? "vCPU times are not measured"
                                                             : "some vCPUs have no times of their own";
    const char *cause = vm->is_strangers ? "finding another user's vCPU threads takes root"
                                         : "not every vCPU's thread can be told from the others";
    notices_add(&vm->source->notices,
                "%s: %s: %s, unless they have names (QEMU: -name NAME,debug-threads=on)", vm->name, loss,
                cause);
}

const struct host_reading *host_vm_read(struct host_vm *vm)
{
    if (vm->tasks < 0)
        return NULL;
    uint64_t threads = count_threads(vm), now = clock_monotonic_ns();
    bool surveying = threads && survey_is_due(vm, threads, now);
    if (surveying)
        survey_vm(vm, threads, now);
    host_times_read(vm->times, threads > 0, vm->source->per_vcpu, &vm->reading);
    host_events_read(vm->events, &vm->reading);
    vm->reading.throttled_ns = throttle_read(&vm->throttle);
    /* A VM that lives on has only moved to another cgroup. */
    if (vm->throttle.vanished && vm->reading.vcpu_run_ns == UNMEASURED)
        vm->reading.throttled_ns = UNMEASURED;
    if (surveying)
        tell_of_unknown_vcpus(vm);
    return &vm->reading;
}
