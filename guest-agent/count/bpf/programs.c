#include "count/bpf/programs.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "perf/namespace.h"
#include "system/available_memory.h"

EBPF_IMAGE(counting_object);

enum {
    RING_SHIFT = 18,
    RING_SHIFT_MIN = 16,
    CALIBRATIONS = 2,
};

static const char *const hooks[] = {"vmperf_free", "vmperf_exit",   "vmperf_move",
                                    "vmperf_exec", "vmperf_rename", "vmperf_fork"};

static void name_ring(char name[16], unsigned number)
{
    text_format(name, 16, "ring_%u", number);
}

/* Each CPU gets a ring of its own, up to a limit. Together they take half of the memory that we may cause. */
static void choose_rings(struct counting_settings *settings)
{
    size_t count = 1, cpus = (size_t)sysconf(_SC_NPROCESSORS_ONLN), room = available_kernel_memory() / 2;
    while (count < MIN(cpus, (size_t)RECORD_RINGS_MAX))
        count *= 2;
    settings->ring_mask = (uint32_t)count - 1;
    settings->ring_shift = RING_SHIFT;
    while (settings->ring_shift > RING_SHIFT_MIN && count << settings->ring_shift > room)
        settings->ring_shift--;
}

/*
 * KVM's steal clock is a per-CPU variable, as the run queue is. A BPF program could name it only with
 * CONFIG_KALLSYMS_ALL, but the kernel's BTF says how far apart the two are.
 */
static void find_steal_clock(struct counting_settings *settings)
{
    struct btf *types = btf__parse_raw("/sys/kernel/btf/vmlinux");
    int id = types ? btf__find_by_name_kind(types, ".data..percpu", BTF_KIND_DATASEC) : -1;
    const struct btf_type *section = id > 0 ? btf__type_by_id(types, (uint32_t)id) : NULL;
    int64_t queue = -1, clock = -1;
    for (int i = 0; section && i < btf_vlen(section); i++) {
        const struct btf_var_secinfo *variable = &btf_var_secinfos(section)[i];
        const char *name = btf__name_by_offset(types, btf__type_by_id(types, variable->type)->name_off);
        bool is_arms = text_equal(name, "stolen_time_region");
        queue = text_equal(name, "runqueues") ? variable->offset : queue;
        clock = is_arms || text_equal(name, "steal_time") ? variable->offset : clock;
        settings->steal_is_indirect |= is_arms;
    }
    settings->steal_distance = queue >= 0 && clock >= 0 ? clock - queue : 0;
    btf__free(types);
}

static void set_sizes(const struct programs *programs)
{
    ebpf_set_entries(programs->object, "cpus", programs->cpu_count);
    ebpf_set_entries(programs->object, "counters", programs->cpu_count * RECORD_COUNTERS_MAX);
    for (unsigned number = 0; number < RECORD_RINGS_MAX; number++) {
        char name[16];
        name_ring(name, number);
        ebpf_set_entries(programs->object, name,
                         number <= programs->settings.ring_mask ? (size_t)1 << programs->settings.ring_shift
                                                                : (size_t)getpagesize());
    }
}

static int load(struct programs *programs, struct error *error)
{
    struct stat namespace;
    if (available_memory_check_for_bpf(error) < 0)
        return -1;
    if (!perf_is_in_first_pid_namespace() && stat("/proc/self/ns/pid", &namespace) == 0)
        programs->settings.namespace_inode = (uint32_t)namespace.st_ino;
    int cpus = libbpf_num_possible_cpus();
    programs->cpu_count = (size_t)MAX(cpus, 1);
    programs->settings.syncing_calls[0] = SYS_fsync;
    programs->settings.syncing_calls[1] = SYS_fdatasync;
    programs->settings.syncing_calls[2] = SYS_sync_file_range;
    programs->settings.syncing_calls[3] = SYS_msync;
    programs->settings.collecting_calls[0] = SYS_io_getevents;
    programs->settings.collecting_calls[1] = SYS_io_pgetevents;
    choose_rings(&programs->settings);
    find_steal_clock(&programs->settings);
    programs->object = ebpf_open(counting_object, counting_object_size, &programs->settings,
                                 sizeof programs->settings, error);
    if (!programs->object)
        return -1;
    set_sizes(programs);
    if (ebpf_load(programs->object, error) < 0)
        return error->code == EPERM ? error_set(error, "the agent may not load BPF programs") : -1;
    programs->control = ebpf_map_array(programs->object, "controls", error);
    programs->cpus = ebpf_map_array(programs->object, "cpus", error);
    return programs->control && programs->cpus ? 0 : -1;
}

static int calibrate(const struct programs *programs)
{
    /* Reading a running thread's CPU clock makes the kernel update the clock of its run queue. */
    clock_thread_cpu_ns();
    return ebpf_run_on_cpu(ebpf_program_fd(programs->object, "vmperf_calibrate"), sched_getcpu());
}

static int start(struct programs *programs, struct error *error)
{
    if (load(programs, error) < 0)
        return -1;
    if (calibrate(programs) < 0)
        return error_errno(error, errno,
                           "the kernel cannot run a BPF program on a given CPU, as Linux 5.10 can");
    for (size_t i = 0; i < ARRAY_COUNT(hooks); i++)
        if (ebpf_attach(programs->object, hooks[i], error) < 0)
            return -1;
    return 0;
}

struct programs *programs_create(struct error *error)
{
    struct programs *programs = NEW(struct programs);
    if (start(programs, error) == 0)
        return programs;
    programs_destroy(programs);
    return NULL;
}

void programs_destroy(struct programs *programs)
{
    if (programs)
        ebpf_close(programs->object);
    free(programs);
}

int programs_ring_fd(const struct programs *programs, unsigned number)
{
    char name[16];
    name_ring(name, number);
    return ebpf_map_fd(programs->object, name);
}

int programs_attach_scheduler(struct programs *programs, struct error *error)
{
    if (ebpf_attach(programs->object, "vmperf_switch", error) < 0)
        return -1;
    programs->scheduler_hooks = 1;
    if (programs->control->has_false_waits) {
        programs->scheduler_hooks += ebpf_attach(programs->object, "vmperf_waking", NULL) == 0;
        programs->scheduler_hooks += ebpf_attach(programs->object, "vmperf_arrival", NULL) == 0;
    }
    programs->control->is_tracing = true;
    return 0;
}

void programs_detach_scheduler(struct programs *programs)
{
    programs->control->is_tracing = false;
    ebpf_detach(programs->object, "vmperf_arrival");
    ebpf_detach(programs->object, "vmperf_waking");
    ebpf_detach(programs->object, "vmperf_switch");
}

void programs_cut_slice(const struct programs *programs, int cpu)
{
    ebpf_run_on_cpu(ebpf_program_fd(programs->object, "vmperf_cut"), cpu);
}

/* Any delay between the two clocks makes the offset too large. */
uint64_t programs_clock_offset(const struct programs *programs)
{
    int64_t least_ns = INT64_MAX;
    for (int i = 0; i < CALIBRATIONS; i++) {
        calibrate(programs);
        least_ns = MIN(least_ns, (int64_t)programs->control->clock_offset_ns);
    }
    return (uint64_t)least_ns;
}

int programs_list_threads(const struct programs *programs)
{
    return ebpf_iterate(programs->object, "vmperf_tasks");
}

struct program_totals programs_totals(const struct programs *programs)
{
    struct program_totals totals = {0};
    for (size_t cpu = 0; cpu < programs->cpu_count; cpu++) {
        totals.hook_ns += programs->cpus[cpu].hook_ns;
        totals.lost_events += programs->cpus[cpu].lost_events;
        totals.lost_slices += programs->cpus[cpu].lost_slices;
    }
    return totals;
}

uint64_t programs_skipped_events(const struct programs *programs)
{
    uint64_t skipped = 0;
    /* Without the first, only the end of an exit is missing. */
    for (size_t i = 1; i < ARRAY_COUNT(hooks); i++)
        skipped += ebpf_skipped_runs(programs->object, hooks[i]);
    return skipped;
}
