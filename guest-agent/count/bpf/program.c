#include "count/bpf/program.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/proc.h"
#include "base/text.h"
#include "count/bpf/offsets.h"
#include "perf/late_close.h"
#include "perf/namespace.h"
#include "system/available_memory.h"

/* From embed.cmake. The size is 0 in a build without clang. */
extern const char counting_object[];
extern const size_t counting_object_size;

enum {
    /* The maps cannot grow, since the scheduler's locks are held when they change. */
    SPARE_THREADS = 2048,
    THREAD_COST = 200, /* bytes, in `threads` and `owners` together */
    RING_SIZE = 128 << 10,
    CPUS_PER_RING_SIZE = 4,
    RING_SIZE_MAX = 2 << 20,
    TASK_STRUCT_SEARCHED = 8192,
    FLUSH_ATTEMPTS = 100,
    PINNED_SLOTS_MAX = 2, /* more would crowd out the guest's own events */
};

static struct bpf_map *map_named(const struct program *program, const char *name)
{
    return bpf_object__find_map_by_name(program->object, name);
}

static int program_fd(const struct program *program, const char *name)
{
    return bpf_program__fd(bpf_object__find_program_by_name(program->object, name));
}

/* Runs a program with up to three arguments, on `cpu` unless that is -1. Returns its result, or -1. */
static int run(int fd, int cpu, uint64_t first, uint64_t second, uint64_t third)
{
    uint64_t arguments[] = {first, second, third};
    LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = arguments, .ctx_size_in = sizeof arguments,
                .flags = cpu < 0 ? 0 : BPF_F_TEST_RUN_ON_CPU, .cpu = (uint32_t)MAX(cpu, 0));
    return bpf_prog_test_run_opts(fd, &options) < 0 ? -1 : (int)options.retval;
}

static size_t account_size(const struct program *program)
{
    return sizeof(struct shared_account) + program->account_words * sizeof(uint64_t);
}

/* Half of the kernel memory that the agent may cause is for threads, and a quarter is for accounts. */
static void choose_sizes(struct program *program, struct program_size size)
{
    char load[128];
    file_read(load, sizeof load, "/proc/loadavg");
    const char *slash = strchr(load, '/');
    size_t threads = 2 * (slash ? strtoul(slash + 1, NULL, 10) : 0) + SPARE_THREADS;
    program->thread_capacity = (uint32_t)MIN(threads, available_kernel_memory() / 2 / THREAD_COST);
    program->cpu_count = (uint32_t)MAX(libbpf_num_possible_cpus(), 1);
    program->account_words =
        SHARED_COUNTERS + size.hardware_slots * SHARED_HARDWARE_WORDS + size.software_slots;
    program->account_count =
        (uint32_t)MIN(size.accounts, available_kernel_memory() / 4 / account_size(program));
    program->settings.hardware_slots = size.hardware_slots;
    program->settings.software_slots = size.software_slots;
    program->settings.ring_size = size.has_command_lines ? 4 * RING_SIZE : RING_SIZE;
    for (uint32_t cpus = CPUS_PER_RING_SIZE;
         cpus < program->cpu_count && program->settings.ring_size < RING_SIZE_MAX; cpus *= 2)
        program->settings.ring_size *= 2;
}

static int load(struct program *program)
{
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "vmperf");
    const struct shared_settings *settings = &program->settings;
    if (!(program->object = bpf_object__open_mem(counting_object, counting_object_size, &options)))
        return -1;
    bpf_map__set_max_entries(map_named(program, "cpus"), program->cpu_count);
    bpf_map__set_max_entries(map_named(program, "accounts"), program->account_count);
    bpf_map__set_value_size(map_named(program, "accounts"), (uint32_t)account_size(program));
    bpf_map__set_max_entries(map_named(program, "free_accounts"), program->account_count);
    bpf_map__set_max_entries(map_named(program, "owners"), program->thread_capacity);
    bpf_map__set_max_entries(map_named(program, "threads"), program->thread_capacity);
    bpf_map__set_max_entries(map_named(program, "counters"),
                             program->cpu_count * (settings->hardware_slots + settings->software_slots));
    bpf_map__set_max_entries(map_named(program, "events"), settings->ring_size);
    if (bpf_map__set_initial_value(map_named(program, ".rodata"), settings, sizeof *settings) < 0)
        return -1;
    return bpf_object__load(program->object);
}

/* Some kernels, such as Debian's 6.12, refuse bpf_perf_event_read_value. */
static int load_either_way(struct program *program, struct program_size size)
{
    choose_sizes(program, size);
    int result = load(program);
    if (result == 0 || errno != EINVAL)
        return result;
    bpf_object__close(program->object);
    program->settings.lacks_times = 1;
    size.hardware_slots = PINNED_SLOTS_MAX;
    choose_sizes(program, size);
    return load(program);
}

static void *share_map(const struct program *program, const char *name, size_t size)
{
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map_named(program, name)), 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static int open_maps(struct program *program)
{
    program->free_accounts_fd = bpf_map__fd(map_named(program, "free_accounts"));
    program->threads_fd = bpf_map__fd(map_named(program, "threads"));
    program->counters_fd = bpf_map__fd(map_named(program, "counters"));
    program->events_fd = bpf_map__fd(map_named(program, "events"));
    program->flush_fd = program_fd(program, "vmperf_flush");
    program->bind_fd = program_fd(program, "vmperf_bind");
    program->control = share_map(program, "controls", sizeof *program->control);
    program->cpus = share_map(program, "cpus", program->cpu_count * sizeof *program->cpus);
    program->accounts = share_map(program, "accounts", program->account_count * account_size(program));
    return program->control && program->cpus && program->accounts ? 0 : -1;
}

/* Runs in a thread of its own, whose two ids differ, so that no pair of equal numbers is taken for them. */
static void *locate_ids(void *argument)
{
    const struct program *program = argument;
    int fd = program_fd(program, "vmperf_locate");
    for (uint32_t offset = 0; !program->control->tid_offset && offset < TASK_STRUCT_SEARCHED; offset += 4) {
        if (run(fd, -1, offset, 0, 0) == 1) {
            program->control->tid_offset = offset;
            program->control->pid_offset = offset + 4;
        }
    }
    return NULL;
}

/* The agent cannot see how deep its pid namespace is. The right depth is the one at which it has its own pid.
 */
static int locate_namespace(const struct program *program)
{
    enum {
        NAMESPACE_DEPTH_MAX = 32
    };
    int fd = program_fd(program, "vmperf_identify");
    for (program->control->namespace_level = 1; program->control->namespace_level <= NAMESPACE_DEPTH_MAX;
         program->control->namespace_level++)
        if (run(fd, -1, 0, 0, 0) == getpid())
            return 0;
    return -1;
}

static int learn_ids(struct program *program, const struct kernel_layout *layout, struct error *error)
{
    pthread_t thread;
    program->control->tid_offset = layout->tid_offset;
    program->control->pid_offset = layout->pid_offset;
    if (!layout->pid_offset && pthread_create(&thread, NULL, locate_ids, program) == 0)
        pthread_join(thread, NULL);
    if (!program->control->pid_offset || (program->settings.namespace_inode && locate_namespace(program) < 0))
        return error_set(error, "the BPF program cannot find the ids of this kernel's tasks");
    return 0;
}

static int attach(struct program *program, struct error *error)
{
    static const char *const optional[] = {"cgroup_attach_task", "sched_exit_tp"};
    struct bpf_program *hook;
    bpf_object__for_each_program(hook, program->object)
    {
        const char *tracepoint = text_after(bpf_program__section_name(hook), "raw_tp/");
        int fd = tracepoint ? bpf_raw_tracepoint_open(tracepoint, bpf_program__fd(hook)) : -1;
        if (fd >= 0)
            VEC_PUSH(&program->link_fds, fd);
        else if (tracepoint &&
                 !(errno == ENOENT && text_find(optional, ARRAY_COUNT(optional), tracepoint) >= 0))
            return error_errno(error, errno, "cannot attach to the tracepoint %s", tracepoint);
    }
    return 0;
}

static int start(struct program *program, struct program_size size, struct error *error)
{
    if (counting_object_size == 0)
        return error_set(error, "this agent was built without clang, and so without its BPF programs");
    libbpf_set_print(getenv("VMPERF_DEBUG_BPF") ? libbpf_set_print(NULL) : NULL);
    if (available_memory_check_for_bpf(error) < 0)
        return -1;
    const struct kernel_layout *layout = offsets_find();
    program->settings.offsets = layout->offsets;
    struct stat namespace;
    if (!perf_is_in_first_pid_namespace()) {
        if (!layout->offsets.thread_pid || stat("/proc/self/ns/pid", &namespace) < 0)
            return error_set(error, "the agent runs in a pid namespace, and the kernel has no BTF");
        program->settings.namespace_inode = (uint32_t)namespace.st_ino;
    }
    if (load_either_way(program, size) < 0 || open_maps(program) < 0)
        return errno == EPERM ? error_set(error, "the agent may not load BPF programs")
                              : error_errno(error, errno, "the kernel refuses the BPF program");
    if (learn_ids(program, layout, error) < 0)
        return -1;
    if (run(program->flush_fd, sched_getcpu(), 0, 0, 0) < 0)
        return error_errno(error, errno,
                           "the kernel cannot run a BPF program on a given CPU, as Linux 5.10 can");
    return attach(program, error);
}

struct program *program_create(struct program_size size, struct error *error)
{
    struct program *program = NEW(struct program);
    if (start(program, size, error) == 0)
        return program;
    program_destroy(program);
    return NULL;
}

void program_destroy(struct program *program)
{
    if (!program)
        return;
    late_close(&program->link_fds);
    if (program->control)
        munmap((void *)program->control, sizeof *program->control);
    if (program->cpus)
        munmap((void *)program->cpus, program->cpu_count * sizeof *program->cpus);
    if (program->accounts)
        munmap(program->accounts, program->account_count * account_size(program));
    bpf_object__close(program->object);
    free(program);
}

volatile struct shared_account *program_account(const struct program *program, uint32_t reference)
{
    return (void *)(program->accounts + (reference & SHARED_INDEX_MASK) * account_size(program));
}

uint64_t program_skipped_runs(const struct program *program)
{
    static const char *const names[] = {"vmperf_fork", "vmperf_rename", "vmperf_exec", "vmperf_move",
                                        "vmperf_exit"};
    uint64_t skipped = 0;
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        struct bpf_prog_info info = {0};
        uint32_t size = sizeof info;
        if (bpf_obj_get_info_by_fd(program_fd(program, names[i]), &info, &size) == 0)
            skipped += info.recursion_misses;
    }
    return skipped;
}

void program_flush_cpu(const struct program *program, int cpu)
{
    for (int i = 0; i < FLUSH_ATTEMPTS && run(program->flush_fd, cpu, 0, 0, 0) == 0; i++)
        continue;
}

bool program_bind(const struct program *program, uint32_t key, uint32_t reference, bool split)
{
    return run(program->bind_fd, -1, key, reference, split) == 1;
}
