/*
 * Charges a CPU's time and counters to the account of the thread that runs on it. layout.h has the model.
 *
 * It attaches to raw tracepoints, which cost a fraction of what a formatted trace record does.
 */
#include <linux/bpf.h>
#include <linux/sched.h>

#include <bpf/bpf_helpers.h>

#include "count/bpf/layout.h"

#define INLINE static __always_inline
#define FUNCTION static __attribute__((noinline))
/* The verifier checks such a function once and by itself, not on every path to it. It takes only numbers. */
#define GLOBAL __attribute__((noinline))
#define TASK_CONTEXT struct bpf_raw_tracepoint_args *context

enum {
    BURST_NS = 50 * 1000 * 1000, /* the busy time whose budget can be saved up */
    LEAST_BUSY_DIVISOR = 20,     /* an idle CPU gets the budget of one that is 5% busy */
    BLOCK_SIZE_MAX = 1024,
    TIMED_RUNS =
        61, /* one run in so many is timed; a prime, so that it does not follow a pattern in the load */
    TIMED_RUN_NS_MAX = 50 * 1000, /* a longer run was interrupted by the host */
};

const volatile struct shared_settings settings;

#define MAP(name, map_type, key_bytes, value_bytes, flags)                                                   \
    struct {                                                                                                 \
        __uint(type, map_type);                                                                              \
        __uint(key_size, key_bytes);                                                                         \
        __uint(value_size, value_bytes);                                                                     \
        __uint(map_flags, flags);                                                                            \
        __uint(max_entries, 1);                                                                              \
    } name SEC(".maps")

/* The agent sets their sizes. */
MAP(controls, BPF_MAP_TYPE_ARRAY, 4, sizeof(struct shared_control), BPF_F_MMAPABLE);
MAP(cpus, BPF_MAP_TYPE_ARRAY, 4, sizeof(struct shared_cpu), BPF_F_MMAPABLE);
MAP(accounts, BPF_MAP_TYPE_ARRAY, 4, sizeof(struct shared_account), BPF_F_MMAPABLE);
MAP(free_accounts, BPF_MAP_TYPE_QUEUE, 0, 4, 0);
MAP(owners, BPF_MAP_TYPE_HASH, 4, sizeof(struct shared_owner), 0);
MAP(threads, BPF_MAP_TYPE_HASH, 8, sizeof(struct shared_thread), 0);
MAP(counters, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 4, 4, 0);
MAP(events, BPF_MAP_TYPE_RINGBUF, 0, 0, 0);

/* The kernel lets only programs that declare this read counters and its own memory. */
char program_license[] SEC("license") = "Dual MIT/GPL";

#define ADD(word, amount) __sync_fetch_and_add(&(word), amount)
#define WITH_STATE                                                                                           \
    struct shared_control *control = element(&controls, 0);                                                  \
    struct shared_cpu *cpu = element(&cpus, bpf_get_smp_processor_id());                                     \
    if (!control || !cpu)                                                                                    \
    return 0

INLINE void *element(void *map, __u32 key)
{
    return bpf_map_lookup_elem(map, &key);
}

/* These give 0 if the address cannot be read. */
INLINE __u64 read_word(__u64 address)
{
    __u64 value;
    bpf_probe_read_kernel(&value, sizeof value, (void *)address);
    return value;
}

INLINE __u32 read_number(__u64 address)
{
    __u32 value;
    bpf_probe_read_kernel(&value, sizeof value, (void *)address);
    return value;
}

/* A task's id in the agent's pid namespace, or 0 if it is outside. */
FUNCTION __u32 id_in_namespace(const struct shared_control *control, __u64 task)
{
    __u64 pid = read_word(task + settings.offsets.thread_pid);
    __u64 number =
        pid + settings.offsets.pid_numbers + (__u64)control->namespace_level * settings.offsets.upid_size;
    if (read_number(pid + settings.offsets.pid_level) < control->namespace_level)
        return 0;
    __u64 space = read_word(number + settings.offsets.upid_namespace);
    return read_number(space + settings.offsets.namespace_inode) == settings.namespace_inode
               ? read_number(number)
               : 0;
}

INLINE __u32 tid_of(const struct shared_control *control, __u64 task)
{
    return settings.namespace_inode ? id_in_namespace(control, task)
                                    : read_number(task + control->tid_offset);
}

INLINE __u32 pid_of(const struct shared_control *control, __u64 task)
{
    if (settings.namespace_inode)
        return id_in_namespace(control, read_word(task + settings.offsets.group_leader));
    return read_number(task + control->pid_offset);
}

INLINE struct shared_account *account_at(__u32 reference)
{
    struct shared_account *account = reference ? element(&accounts, reference & SHARED_INDEX_MASK) : 0;
    return account && account->reference == reference ? account : 0;
}

INLINE int is_open(__u32 reference)
{
    const struct shared_account *account = account_at(reference);
    return account && account->open;
}

INLINE __u32 account_of_owner(const struct shared_owner *owner)
{
    __u32 provisional = owner->provisional;
    return is_open(provisional) ? provisional : owner->account;
}

/* The reference to the account that a key of `owners` has, or 0. */
GLOBAL __u32 account_of_key(__u32 key)
{
    const struct shared_owner *owner = element(&owners, key);
    return owner ? account_of_owner(owner) : 0;
}

INLINE __u32 account_of_task(const struct shared_control *control, const struct shared_owner *process,
                             __u64 task)
{
    if (!process)
        return 0;
    __u32 reference = process->split ? account_of_key(tid_of(control, task) | SHARED_THREAD_KEY) : 0;
    return reference ? reference : account_of_owner(process);
}

#include "count/bpf/stretches.bpf.h"
#include "count/bpf/waits.bpf.h"

/* Returns the start time if this run of a program is one of those that are timed, and otherwise 0. */
INLINE __u64 begin_run(struct shared_cpu *cpu)
{
    return ++cpu->runs % TIMED_RUNS ? 0 : bpf_ktime_get_ns();
}

/* `reading_ns` is the part that went to hardware counters, which is added up in every run. */
INLINE int end_run(struct shared_cpu *cpu, __u64 start_ns, __u64 reading_ns)
{
    __u64 taken_ns = start_ns ? bpf_ktime_get_ns() - start_ns - reading_ns : 0;
    if (taken_ns && taken_ns < TIMED_RUN_NS_MAX)
        cpu->own_ns += taken_ns * TIMED_RUNS;
    return 0;
}

/* `task` came onto the CPU unseen, so its counts went to the account of the thread before it. */
GLOBAL int note_missed_switch(__u64 task)
{
    WITH_STATE;
    if (cpu->current.account || account_of_key(pid_of(control, task)))
        ADD(control->lost_events, 1);
    cpu->runtime_ns = ~0ULL;
    return 0;
}

SEC("raw_tp/sched_switch") int vmperf_switch(TASK_CONTEXT)
{
    WITH_STATE;
    __u64 start_ns = begin_run(cpu), previous = context->args[1], next = context->args[2];
    __u32 pid = read_number(next + control->pid_offset);
    if (previous != cpu->task)
        note_missed_switch(previous);
    cpu->task = next;
    cpu->switches++;
    note_idle(control, cpu, pid == 0);
    const struct shared_owner *process =
        pid ? element(&owners, settings.namespace_inode ? pid_of(control, next) : pid) : 0;
    __u32 reference = account_of_task(control, process, next);
    if (!reference && !cpu->current.account)
        return end_run(cpu, start_ns, 0);

    __u64 now_ns = bpf_ktime_get_ns();
    if (cpu->current.account)
        leave_cpu(previous, context->args[0] & 1, now_ns);
    if (reference && process)
        arrive_on_cpu(next, reference, process->since_ns, now_ns);
    if (reference == cpu->current.account)
        return end_run(cpu, start_ns, 0);
    next_stretch(CURRENT, reference, now_ns);
    return end_run(cpu, start_ns, cpu->current.since_ns - now_ns);
}

SEC("raw_tp/sched_wakeup") int vmperf_wakeup(TASK_CONTEXT)
{
    WITH_STATE;
    __u64 start_ns = begin_run(cpu), task = context->args[0];
    const struct shared_owner *process = element(&owners, pid_of(control, task));
    __u32 reference = account_of_task(control, process, task);
    if (reference && process)
        wake_thread(control, task, reference, process->since_ns);
    return end_run(cpu, start_ns, 0);
}

SEC("raw_tp/sched_process_free") int vmperf_free(TASK_CONTEXT)
{
    __u64 task = context->args[0];
    bpf_map_delete_elem(&threads, &task);
    return 0;
}

/* Ends the running task's stretch, and starts one under the account that it has now. */
GLOBAL int restart_stretch(void)
{
    WITH_STATE;
    __u64 task = bpf_get_current_task();
    __u32 pid = pid_of(control, task);
    const struct shared_owner *process = pid ? element(&owners, pid) : 0;
    __u32 reference = account_of_task(control, process, task);
    cpu->changing = 1;
    __u64 now_ns = bpf_ktime_get_ns();
    if (task == cpu->task) {
        charge_runtime(cpu, task);
    } else {
        cpu->task = task;
        cpu->switches++;
        note_idle(control, cpu, read_number(task + control->pid_offset) == 0);
        arrive_on_cpu(task, reference, process ? process->since_ns : 0, now_ns);
    }
    next_stretch(CURRENT, reference, now_ns);
    cpu->changing = 0;
    return 0;
}

/* Some kernels leave out sched_switch for some tasks. From Linux 6.16, the thread that follows can make up
 * for it. */
SEC("raw_tp/sched_exit_tp") int vmperf_arrival(TASK_CONTEXT)
{
    (void)context;
    const struct shared_cpu *cpu = element(&cpus, bpf_get_smp_processor_id());
    return cpu && cpu->task != bpf_get_current_task() ? restart_stretch() : 0;
}

#include "count/bpf/lifecycle.bpf.h"

/* The agent runs this on a CPU to bring the accounts up to date. Returns 0 if it has to try again. */
SEC("raw_tp") int vmperf_flush(TASK_CONTEXT)
{
    (void)context;
    WITH_STATE;
    if (cpu->changing)
        return 0;
    /* A stretch that lasts from one reading to the next is always read. */
    cpu->block_size = 1;
    cpu->block_position = cpu->block_choice = 0;
    restart_stretch();
    if (control->counts_machine || cpu->machine.account) {
        ADD(cpu->machine.switches, cpu->switches);
        next_stretch(MACHINE, control->counts_machine ? SHARED_MACHINE_ACCOUNT : 0, bpf_ktime_get_ns());
        cpu->machine.switches = -cpu->switches;
    }
    return 1;
}

/*
 * The agent runs this to bind a key to an account, since an update of the whole entry could undo a
 * provisional account that it has not heard of yet. Returns 0 if the map is full.
 */
SEC("raw_tp") int vmperf_bind(TASK_CONTEXT)
{
    __u32 key = context->args[0], reference = context->args[1], split = context->args[2];
    struct shared_owner *owner = reference || split ? find_or_add_owner(key) : element(&owners, key);
    if (!owner)
        return !reference && !split;
    owner->account = reference;
    owner->split = split;
    if (!reference && !split && !is_open(owner->provisional))
        bpf_map_delete_elem(&owners, &key);
    return 1;
}

/* Without BTF, the agent finds the ids in task_struct by asking whether its own are at each offset. */
SEC("raw_tp") int vmperf_locate(TASK_CONTEXT)
{
    __u64 ids = bpf_get_current_pid_tgid();
    return read_word(bpf_get_current_task() + context->args[0]) == ids;
}

SEC("raw_tp") int vmperf_identify(TASK_CONTEXT)
{
    (void)context;
    WITH_STATE;
    return (int)pid_of(control, bpf_get_current_task());
}
