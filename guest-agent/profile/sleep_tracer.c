#include "profile/sleep_tracer.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/scope.h"
#include "perf/namespace.h"
#include "profile/registers.h"
#include "system/available_memory.h"

/* From embed.cmake. The size is 0 in a build without clang. */
extern const char sleep_object[];
extern const size_t sleep_object_size;

enum {
    SPARE_THREADS = 4096,
    THREAD_SIZE = sizeof(struct sleeper) + 160, /* in both maps */
    THREADS_MAX = 1 << 16,
};

static const char *const tracepoint_programs[] = {"vmperf_exec", "vmperf_wakeup", "vmperf_switch"};

struct sleep_tracer {
    struct bpf_object *object;
    struct bpf_link *links[ARRAY_COUNT(tracepoint_programs)], *scan_link;
    int sleepers_fd, ignored_fd;
    struct map ignored; /* the same pids as in the kernel's map, or more, to save system calls */
    int scan_fd;
    uint64_t scan_requested_ns; /* 0 if no further scan is wanted */
    uint64_t stopped_ns;
    uint32_t taken_tid;
};

static int map_fd(const struct sleep_tracer *tracer, const char *name)
{
    return bpf_object__find_map_fd_by_name(tracer->object, name);
}

static struct bpf_program *program_named(const struct sleep_tracer *tracer, const char *name)
{
    return bpf_object__find_program_by_name(tracer->object, name);
}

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

/* Returns 0 or an errno value. */
static int load_object(struct sleep_tracer *tracer, const struct sleep_settings *settings, bool with_scan)
{
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "vmperf");
    bpf_object__close(tracer->object);
    tracer->object = bpf_object__open_mem(sleep_object, sleep_object_size, &options);
    if (!tracer->object)
        return errno;
    uint32_t threads = room_for_threads();
    bpf_map__set_max_entries(bpf_object__find_map_by_name(tracer->object, "sleepers"), threads);
    bpf_map__set_max_entries(bpf_object__find_map_by_name(tracer->object, "ignored"), threads);
    bpf_program__set_autoload(program_named(tracer, "vmperf_scan"), with_scan);
    struct bpf_map *constants = bpf_object__find_map_by_name(tracer->object, ".rodata");
    if (bpf_map__set_initial_value(constants, settings, sizeof *settings) < 0 ||
        bpf_object__load(tracer->object) < 0)
        return errno;
    if (with_scan &&
        !(tracer->scan_link = bpf_program__attach_iter(program_named(tracer, "vmperf_scan"), NULL)))
        return errno;
    tracer->sleepers_fd = map_fd(tracer, "sleepers");
    tracer->ignored_fd = map_fd(tracer, "ignored");
    return 0;
}

static int load(struct sleep_tracer *tracer, const struct sleep_settings *settings, struct error *error)
{
    if (sleep_object_size == 0)
        return error_set(error, "this agent was built without clang, and so without its BPF programs");
    if (!perf_is_in_first_pid_namespace())
        return error_set(error, "the agent runs in a pid namespace, and the scheduler reports other pids");
    if (!file_exists("/sys/kernel/btf/vmlinux"))
        return error_set(error, "this kernel was built without CONFIG_DEBUG_INFO_BTF");
    if (available_memory_check_for_bpf(error) < 0)
        return -1;
    libbpf_set_print(NULL);
    /* The scan needs Linux 5.15. */
    int code = load_object(tracer, settings, true);
    if (code && (code = load_object(tracer, settings, false)))
        return error_errno(error, code, "the kernel refuses the BPF program that times sleeps");
    return 0;
}

struct sleep_tracer *sleep_tracer_create(uint32_t frequency, uint32_t burst, struct error *error)
{
    struct sleep_tracer *tracer = NEW(struct sleep_tracer);
    tracer->scan_fd = -1;
    struct sleep_settings settings = {NS_PER_SECOND / frequency, burst,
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
    sleep_tracer_stop(tracer);
    scope_close(&tracer->scan_fd);
    bpf_link__destroy(tracer->scan_link);
    bpf_object__close(tracer->object);
    map_deinit(&tracer->ignored);
    free(tracer);
}

int sleep_tracer_set_outputs(struct sleep_tracer *tracer, int cpu, int stack_fd, int plain_fd,
                             struct error *error)
{
    if (bpf_map_update_elem(map_fd(tracer, "stack_outputs"), &cpu, &stack_fd, BPF_ANY) < 0 ||
        bpf_map_update_elem(map_fd(tracer, "plain_outputs"), &cpu, &plain_fd, BPF_ANY) < 0)
        return error_errno(error, errno, "cannot trace the sleeps on CPU %d", cpu);
    return 0;
}

int sleep_tracer_start(struct sleep_tracer *tracer, struct error *error)
{
    for (size_t i = 0; i < ARRAY_COUNT(tracer->links); i++)
        if (!(tracer->links[i] = bpf_program__attach_trace(program_named(tracer, tracepoint_programs[i]))))
            return error_errno(error, errno, "cannot attach to the scheduler's tracepoints");
    return 0;
}

void sleep_tracer_stop(struct sleep_tracer *tracer)
{
    tracer->stopped_ns = clock_monotonic_ns();
    for (size_t i = ARRAY_COUNT(tracer->links); i-- > 0;) {
        bpf_link__destroy(tracer->links[i]);
        tracer->links[i] = NULL;
    }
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
    if (tracer->scan_link && !tracer->stopped_ns)
        tracer->scan_requested_ns = clock_monotonic_ns();
    return tracer->scan_link != NULL;
}

bool sleep_tracer_next_snapshot(struct sleep_tracer *tracer, struct sleep_snapshot *snapshot)
{
    for (;;) {
        if (tracer->scan_fd < 0 && tracer->scan_requested_ns) {
            bpf_map_update_elem(map_fd(tracer, "scan_ns"), &(uint32_t){0}, &tracer->scan_requested_ns,
                                BPF_ANY);
            tracer->scan_requested_ns = 0;
            tracer->scan_fd = bpf_iter_create(bpf_link__fd(tracer->scan_link));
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
    uint64_t count = 0;
    bpf_map_lookup_elem(map_fd(tracer, "overflows"), &(uint32_t){0}, &count);
    return count > 0;
}
