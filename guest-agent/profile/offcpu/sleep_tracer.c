#include "profile/offcpu/sleep_tracer.h"

#include <bpf/bpf.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/proc.h"
#include "base/scope.h"
#include "ebpf/object.h"
#include "perf/namespace.h"
#include "profile/unwind/registers.h"
#include "system/available_memory.h"

EBPF_IMAGE(sleep_object);

enum {
    SPARE_THREADS = 4096,
    THREAD_SIZE = sizeof(struct sleeper) + 160, /* in both maps */
    THREADS_MAX = 1 << 16,
    FULL_RATE_CPUS = 8,
};

static const char *const tracepoint_programs[] = {"vmperf_exec", "vmperf_wakeup", "vmperf_switch"};

struct sleep_tracer {
    struct ebpf *object;
    bool can_scan;
    int sleepers_fd, ignored_fd;
    struct map ignored; /* the same pids as in the kernel's map, or more, to save system calls */
    int scan_fd;
    uint64_t scan_requested_ns; /* 0 if no further scan is wanted */
    uint64_t stopped_ns;
    uint32_t taken_tid;
};

/* The maps cannot grow, since the scheduler's locks are held when they change. */
static uint32_t room_for_threads(void)
{
    char load[128];
    file_read(load, sizeof load, "/proc/loadavg");
    const char *slash = strchr(load, '/');
    size_t fitting = available_kernel_memory() / THREAD_SIZE;
    size_t wanted = 2 * (slash ? strtoul(slash + 1, NULL, 10) : 0) + SPARE_THREADS;
    return (uint32_t)MIN(wanted, MIN(fitting, (size_t)THREADS_MAX));
}

static int load_object(struct sleep_tracer *tracer, const struct sleep_settings *settings, bool with_scan,
                       struct error *error)
{
    ebpf_close(tracer->object);
    tracer->object = ebpf_open(sleep_object, sleep_object_size, settings, sizeof *settings, error);
    if (!tracer->object)
        return -1;
    uint32_t threads = room_for_threads();
    ebpf_set_entries(tracer->object, "sleepers", threads);
    ebpf_set_entries(tracer->object, "ignored", threads);
    if (!with_scan)
        ebpf_leave_out(tracer->object, "vmperf_scan");
    if (ebpf_load(tracer->object, error) < 0)
        return -1;
    tracer->can_scan = with_scan;
    tracer->sleepers_fd = ebpf_map_fd(tracer->object, "sleepers");
    tracer->ignored_fd = ebpf_map_fd(tracer->object, "ignored");
    return 0;
}

static int load(struct sleep_tracer *tracer, const struct sleep_settings *settings, struct error *error)
{
    if (!perf_is_in_first_pid_namespace())
        return error_set(error, "the agent runs in a pid namespace, and the scheduler reports other pids");
    if (available_memory_check_for_bpf(error) < 0)
        return -1;
    /* The scan needs Linux 5.15. */
    return load_object(tracer, settings, true, NULL) == 0 ? 0 : load_object(tracer, settings, false, error);
}

uint64_t sleep_tracer_token_ns(uint32_t frequency, size_t cpus)
{
    return NS_PER_SECOND * MAX(cpus, (size_t)FULL_RATE_CPUS) / FULL_RATE_CPUS / frequency;
}

static size_t count_online_cpus(void)
{
    int_vec cpus = {0};
    proc_online_cpus(&cpus);
    size_t count = cpus.count;
    VEC_FREE(&cpus);
    return count;
}

struct sleep_tracer *sleep_tracer_create(uint32_t frequency, uint32_t burst, struct error *error)
{
    struct sleep_tracer *tracer = NEW(struct sleep_tracer);
    tracer->scan_fd = -1;
    struct sleep_settings settings = {sleep_tracer_token_ns(frequency, count_online_cpus()), burst,
                                      REGISTERS_SAVED_WORDS * sizeof(uint64_t)};
    if (load(tracer, &settings, error) == 0)
        return tracer;
    sleep_tracer_destroy(tracer);
    return NULL;
}

void sleep_tracer_destroy(struct sleep_tracer *tracer)
{
    if (!tracer)
        return;
    scope_close(&tracer->scan_fd);
    ebpf_close(tracer->object);
    map_deinit(&tracer->ignored);
    free(tracer);
}

int sleep_tracer_set_outputs(struct sleep_tracer *tracer, int cpu, int stack_fd, int plain_fd,
                             struct error *error)
{
    if (bpf_map_update_elem(ebpf_map_fd(tracer->object, "stack_outputs"), &cpu, &stack_fd, BPF_ANY) < 0 ||
        bpf_map_update_elem(ebpf_map_fd(tracer->object, "plain_outputs"), &cpu, &plain_fd, BPF_ANY) < 0)
        return error_errno(error, errno, "cannot trace the sleeps on CPU %d", cpu);
    return 0;
}

int sleep_tracer_start(struct sleep_tracer *tracer, struct error *error)
{
    for (size_t i = 0; i < ARRAY_COUNT(tracepoint_programs); i++)
        if (ebpf_attach(tracer->object, tracepoint_programs[i], error) < 0)
            return -1;
    return 0;
}

void sleep_tracer_stop(struct sleep_tracer *tracer)
{
    tracer->stopped_ns = clock_monotonic_ns();
    for (size_t i = ARRAY_COUNT(tracepoint_programs); i-- > 0;)
        ebpf_detach(tracer->object, tracepoint_programs[i]);
}

void sleep_tracer_ignore(struct sleep_tracer *tracer, pid_t pid, pid_t tid)
{
    if (bpf_map_update_elem(tracer->ignored_fd, &pid, &(uint8_t){1}, BPF_ANY) < 0)
        return;
    map_put(&tracer->ignored, (uint32_t)pid, tracer);
    bpf_map_delete_elem(tracer->sleepers_fd, &tid);
}

bool sleep_tracer_unignore(struct sleep_tracer *tracer, pid_t pid)
{
    return map_remove(&tracer->ignored, (uint32_t)pid) && bpf_map_delete_elem(tracer->ignored_fd, &pid) == 0;
}

bool sleep_tracer_request_scan(struct sleep_tracer *tracer)
{
    if (tracer->can_scan && !tracer->stopped_ns)
        tracer->scan_requested_ns = clock_monotonic_ns();
    return tracer->can_scan;
}

bool sleep_tracer_next_snapshot(struct sleep_tracer *tracer, struct sleep_snapshot *snapshot)
{
    for (;;) {
        if (tracer->scan_fd < 0 && tracer->scan_requested_ns) {
            bpf_map_update_elem(ebpf_map_fd(tracer->object, "scan_ns"), &(uint32_t){0},
                                &tracer->scan_requested_ns, BPF_ANY);
            tracer->scan_requested_ns = 0;
            tracer->scan_fd = ebpf_iterate(tracer->object, "vmperf_scan");
        }
        if (tracer->scan_fd < 0)
            return false;
        /* The kernel stops at the first snapshot that fills the buffer, so each read gives exactly one. */
        if (read(tracer->scan_fd, snapshot, sizeof *snapshot) == sizeof *snapshot)
            return true;
        close(scope_take_fd(&tracer->scan_fd));
    }
}

bool sleep_tracer_take_thread(struct sleep_tracer *tracer, struct sleeper *sleeper)
{
    /* No thread has the id 0, and a key that is not in the map leads to the first one. */
    if (bpf_map_get_next_key(tracer->sleepers_fd, &(uint32_t){tracer->taken_tid}, &tracer->taken_tid) < 0 ||
        bpf_map_lookup_elem(tracer->sleepers_fd, &tracer->taken_tid, sleeper) < 0)
        return false;
    uint64_t rest = tracer->stopped_ns - MIN(sleeper->changed_ns, tracer->stopped_ns);
    if (sleeper->state == SLEEPER_RUNNABLE)
        sleeper->waited_ns += rest;
    else if (sleeper->state == SLEEPER_ASLEEP && sleeper->one_in)
        sleeper->sampled_ns += rest;
    else if (sleeper->state == SLEEPER_ASLEEP)
        sleeper->sites[sleeper->site % SLEEP_SITES].skipped_ns += rest;
    sleeper->state = SLEEPER_ENDED;
    return true;
}

bool sleep_tracer_overflowed(const struct sleep_tracer *tracer)
{
    uint64_t flag = 0;
    bpf_map_lookup_elem(ebpf_map_fd(tracer->object, "overflowed"), &(uint32_t){0}, &flag);
    return flag != 0;
}
