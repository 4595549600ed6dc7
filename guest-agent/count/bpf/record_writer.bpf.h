/* For counting.bpf.c: the maps, and how a record is filled in and sent. */
#pragma once

#include "count/bpf/records.h"
#include "ebpf/kernel.bpf.h"

#define INLINE static __always_inline
#define FUNCTION static __attribute__((noinline))
/* The verifier checks such a function once and by itself, not on every path to it. It takes only numbers. */
#define GLOBAL __attribute__((noinline))

enum {
    PID_BITS = 22,
    COUNTERS_AT_ONCE = 8,
    /* A program can interrupt another, so each has its own space. These follow the kinds of record. */
    SPACE_ITERATOR = RECORD_KINDS,
    SPACE_MOVE_CUT,
    SPACE_ARRIVAL,
    SPACES,
};

enum {
    TEXT_SPACE_EXEC,
    TEXT_SPACE_MOVE,
    TEXT_SPACE_FORK,
    TEXT_SPACES
};

const volatile struct counting_settings settings;

#define MAP(name, map_type, value_bytes, entries, flags)                                                     \
    struct {                                                                                                 \
        __uint(type, map_type);                                                                              \
        __uint(key_size, 4);                                                                                 \
        __uint(value_size, value_bytes);                                                                     \
        __uint(max_entries, entries);                                                                        \
        __uint(map_flags, flags);                                                                            \
    } name SEC(".maps")

MAP(controls, BPF_MAP_TYPE_ARRAY, sizeof(struct counting_control), 1, BPF_F_MMAPABLE);
MAP(spaces, BPF_MAP_TYPE_PERCPU_ARRAY, sizeof(struct record) + RECORD_COUNTERS_MAX * sizeof(__u64), SPACES,
    0);
MAP(text_spaces, BPF_MAP_TYPE_PERCPU_ARRAY, sizeof(struct record) + sizeof(struct record_text), TEXT_SPACES,
    0);
/* The agent sets the sizes of the rest. */
MAP(cpus, BPF_MAP_TYPE_ARRAY, sizeof(struct counting_cpu), 1, BPF_F_MMAPABLE);
MAP(counters, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 4, 1, 0);

/* An array of maps would be shorter, but the kernel waits for an RCU grace period at each of its updates. */
#define EACH_RING(DO)                                                                                        \
    DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)
#define DECLARE_RING(number)                                                                                 \
    struct {                                                                                                 \
        __uint(type, BPF_MAP_TYPE_RINGBUF);                                                                  \
        __uint(max_entries, 1);                                                                              \
    } ring_##number SEC(".maps");
EACH_RING(DECLARE_RING)

INLINE void *element(void *map, __u32 key)
{
    return bpf_map_lookup_elem(map, &key);
}

/* What one run of a program works with. */
struct run {
    struct counting_control *control;
    struct counting_cpu *cpu;
    struct record *record;
    __u32 space, sequence;
};

INLINE int begin(struct run *run, void *map, __u32 space, __u32 kind)
{
    __u32 number = bpf_get_smp_processor_id();
    run->control = element(&controls, 0);
    run->cpu = element(&cpus, number);
    run->record = element(map, space);
    if (!run->control || !run->cpu || !run->record)
        return 0;
    run->space = space;
    run->sequence = *(volatile __u32 *)&run->cpu->sequence;
    run->record->time_ns = bpf_ktime_get_ns();
    run->record->cpu_number = number;
    run->record->kind = kind;
    run->record->flags = run->record->cpu.counter_count = 0;
    return 1;
}

/*
 * Slices leave a quarter of the ring to the other records, which cannot be made up for. The agent is woken
 * each time that another eighth is full.
 */
INLINE long send_to(void *ring, struct record *record, __u64 size, int is_urgent)
{
    __u64 used = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA), eighth = settings.ring_shift - 3;
    if (record->kind <= RECORD_SNAPSHOT && used >> eighth >= 6)
        return -1;
    is_urgent |= used >> eighth != (used + size + BPF_RINGBUF_HDR_SZ) >> eighth;
    return bpf_ringbuf_output(ring, record, size, is_urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

FUNCTION long send(struct record *record, __u64 size, int is_urgent)
{
    __u32 ring = record->cpu_number & settings.ring_mask;
    record->size = size;
#define SEND_IF_OURS(number)                                                                                 \
    if (settings.ring_mask >= (number) && ring == (number))                                                  \
        return send_to(&ring_##number, record, size, is_urgent);
    EACH_RING(SEND_IF_OURS)
    return -1;
}

/* Clang would otherwise pass on a copy of the value from before it was checked against a bound. */
INLINE __u64 at_most(__u64 value, __u64 bound)
{
    asm volatile("" : "+r"(value));
    return value < bound ? value : bound;
}

GLOBAL __u32 id_in_namespace(__u64 address)
{
    const struct counting_control *control = element(&controls, 0);
    const struct pid *pid = (void *)address;
    if (!control || BPF_CORE_READ(pid, level) < control->namespace_level)
        return RECORD_FOREIGN_PID;
    const struct upid *number =
        (void *)pid->numbers + (__u64)control->namespace_level * bpf_core_type_size(struct upid);
    return BPF_CORE_READ(number, ns, ns.inum) == settings.namespace_inode ? BPF_CORE_READ(number, nr)
                                                                          : RECORD_FOREIGN_PID;
}

/* For a task that is only an address to the verifier. */
INLINE __u32 pid_at(const struct task_struct *task)
{
    __u32 pid = BPF_CORE_READ(task, tgid);
    return pid && settings.namespace_inode
               ? id_in_namespace((__u64)BPF_CORE_READ(task, group_leader, thread_pid))
               : pid;
}

INLINE __u32 pid_of(const struct task_struct *task)
{
    return settings.namespace_inode ? pid_at(task) : (__u32)task->tgid;
}

INLINE __u32 tid_at(const struct task_struct *task)
{
    return settings.namespace_inode ? id_in_namespace((__u64)BPF_CORE_READ(task, thread_pid))
                                    : (__u32)BPF_CORE_READ(task, pid);
}

INLINE __u32 tag_of(const struct task_struct *task, __u32 pid)
{
    return pid | (__u32)task->self_exec_id << PID_BITS;
}

INLINE int may_be_wanted(const struct counting_control *control, const struct task_struct *task, __u32 pid)
{
    return pid && pid != RECORD_FOREIGN_PID && control->tags[pid % RECORD_TAGS] != tag_of(task, pid);
}

INLINE void clear_tag(struct counting_control *control, __u32 pid)
{
    if (control->tags[pid % RECORD_TAGS])
        control->tags[pid % RECORD_TAGS] = 0;
}

/* -1 outside of a system call, and before Linux 5.15. */
INLINE int system_call_of(const struct task_struct *task)
{
    if (!bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs))
        return -1;
    const void *registers = (void *)bpf_task_pt_regs((struct task_struct *)task);
    if (bpf_core_field_exists(((struct pt_regs___x86 *)0)->orig_ax))
        return (int)((const struct pt_regs___x86 *)registers)->orig_ax;
    return ((const struct pt_regs___arm64 *)registers)->syscallno;
}

/*
 * What a task that sleeps, or has just woken, waits for by its flags and its system call. The kernel does not
 * call the wait for a journal or for libaio an I/O wait.
 */
INLINE enum thread_state io_state_of(const struct task_struct *task)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): libbpf's, for an impossible size */
    if (BPF_CORE_READ_BITFIELD(task, in_iowait))
        return task_is_blocked(task) ? THREAD_IN_IO : THREAD_AWAITS_COMPLETIONS;
    int call = system_call_of(task);
    if (call == settings.syncing_calls[0] || call == settings.syncing_calls[1] ||
        call == settings.syncing_calls[2] || call == settings.syncing_calls[3])
        return THREAD_IN_IO;
    return call == settings.collecting_calls[0] || call == settings.collecting_calls[1]
               ? THREAD_AWAITS_COMPLETIONS
               : THREAD_ASLEEP;
}

/* Version 1's freezer has a state only from Linux 6.1. Before that, its tasks seem to sleep. */
INLINE int is_stopped(const struct task_struct *task)
{
    const __u32 stopped = 0x4, traced = 0x8, frozen = 0x8000;
    if (task_state(task) & (stopped | traced | frozen))
        return 1;
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): as above */
    return BPF_CORE_READ_BITFIELD(task, frozen);
}

GLOBAL __u64 steal_of(__u64 queue)
{
    __u64 value = 0;
    if (settings.steal_distance)
        bpf_probe_read_kernel(&value, sizeof value, (void *)(queue + settings.steal_distance));
    /* Arm's standard puts the time after two words of 32 bits. */
    if (settings.steal_is_indirect && value)
        bpf_probe_read_kernel(&value, sizeof value, (void *)(value + 8));
    if (value || !bpf_core_field_exists(((struct rq *)0)->prev_steal_time_rq))
        return value;
    return BPF_CORE_READ((struct rq *)queue, prev_steal_time_rq);
}

INLINE __u64 queue_at(const struct task_struct *task)
{
    return (__u64)BPF_CORE_READ(task, se.cfs_rq, rq);
}

/*
 * Each sum is read before the time since which it has not been updated. So a race with the thread's CPU can
 * only leave something to the next snapshot.
 */
FUNCTION void take_snapshot(struct record *record, const struct task_struct *task)
{
    struct record_thread *thread = &record->thread;
    const struct rq *queue = task->se.cfs_rq->rq;
    record->flags |= RECORD_HAS_THREAD | (task->flags & PF_EXITING ? RECORD_EXITING : 0);
    thread->usage.run_ns = task->se.sum_exec_runtime;
    thread->usage.wait_ns = task->sched_info.run_delay;
    thread->usage.sleeps = task->nvcsw;
    thread->usage.preemptions = task->nivcsw;
    thread->usage.minor_faults = task->min_flt;
    thread->usage.major_faults = task->maj_flt;
    thread->usage.migrations = task->se.nr_migrations;
    thread->usage.kernel_ns = task->stime;
    if (bpf_core_field_exists(task->ioac.read_bytes)) {
        thread->usage.read_bytes = task->ioac.read_bytes;
        thread->usage.write_bytes = task->ioac.write_bytes;
    }
    thread->allowed_cpus = task->nr_cpus_allowed;
    thread->start_ns = task->start_time;
    thread->leader = (__u64)task->group_leader;
    thread->cgroup_id = task->cgroups->dfl_cgrp->kn->id;
    thread->tid = settings.namespace_inode ? tid_at(task) : (__u32)task->pid;
    thread->threads = task->signal->live.counter;
    thread->tag = tag_of(task, record->pid);
    thread->comm[0] = ((const __u64 *)task->comm)[0];
    thread->comm[1] = ((const __u64 *)task->comm)[1];
    asm volatile("" ::: "memory");

    __u64 queued = task->sched_info.last_queued, updated = task->se.exec_start;
    thread->since = updated ? updated + queue->clock - queue->clock_task : 0;
    thread->has_false_wait = 0;
    if (queue->curr == task) {
        thread->state = THREAD_RUNNING;
    } else if (task_state(task) == 0) {
        thread->state = THREAD_QUEUED;
        thread->since = queued;
    } else {
        thread->state = is_stopped(task) ? THREAD_STOPPED : io_state_of(task);
        if (thread->state == THREAD_ASLEEP && task_is_blocked(task))
            thread->state = THREAD_BLOCKED;
        thread->has_false_wait = queued && bpf_core_field_exists(task->se.sched_delayed);
        thread->since = thread->has_false_wait ? queued : thread->since;
    }
}

/* Returns 0 for a task that the agent cannot see. */
INLINE int describe(struct record *record, const struct task_struct *task)
{
    record->task = (__u64)task;
    record->pid = pid_of(task);
    if (!record->pid || record->pid == RECORD_FOREIGN_PID)
        return 0;
    take_snapshot(record, task);
    return 1;
}

/* The loop over the counters has two levels, which takes the verifier a fifth of the time. */
GLOBAL int read_some_counters(__u32 space, __u64 first, __u64 end)
{
    struct record *record = element(&spaces, space);
    if (!record || first > RECORD_COUNTERS_MAX - COUNTERS_AT_ONCE)
        return 0;
    __u64 index = (__u64)record->cpu_number * RECORD_COUNTERS_MAX + first;
    for (__u64 i = 0; i < COUNTERS_AT_ONCE && first + i < end; i++)
        record->counters[first + i] = bpf_perf_event_read(&counters, index + i);
    return 0;
}

GLOBAL int read_counters(__u32 space, __u64 count)
{
    for (__u64 first = 0; first < RECORD_COUNTERS_MAX && first < count; first += COUNTERS_AT_ONCE)
        read_some_counters(space, first, count);
    return 0;
}

/* The caller has set the next task. This fails if the program was preempted, since that ended the slice. */
INLINE int end_slice(struct run *run, int with_counters)
{
    struct record *record = run->record;
    __u32 count = with_counters ? run->control->counter_count : 0;
    if (count)
        read_counters(run->space, count);
    if (*(volatile __u32 *)&run->cpu->sequence != run->sequence)
        return 0;
    record->cpu.sequence = run->cpu->sequence = run->sequence + 1;
    record->cpu.probe_ns = run->cpu->probe_ns;
    record->cpu.counter_count = count;
    record->flags |= RECORD_HAS_CPU;
    return 1;
}

INLINE __u64 size_of(const struct record *record)
{
    __u64 count = at_most(record->cpu.counter_count, RECORD_COUNTERS_MAX);
    return count || record->flags & RECORD_HAS_THREAD ? sizeof *record + count * sizeof(__u64)
                                                      : __builtin_offsetof(struct record, thread);
}

INLINE int send_slice(struct run *run)
{
    if (send(run->record, size_of(run->record), 0))
        run->cpu->lost_slices++;
    run->cpu->probe_ns = bpf_ktime_get_ns() - run->record->time_ns;
    return 0;
}

INLINE int send_event(struct run *run, __u64 size, int wakes)
{
    int is_urgent = wakes && run->control->wants_wakeup;
    if (is_urgent)
        run->control->wants_wakeup = 0;
    if (send(run->record, size, is_urgent))
        run->cpu->lost_events++;
    __u64 taken_ns = bpf_ktime_get_ns() - run->record->time_ns;
    if (run->record->flags & RECORD_HAS_CPU)
        run->cpu->probe_ns = taken_ns;
    else
        run->cpu->hook_ns += taken_ns;
    return 0;
}

/* Where a thread's targets may change, its slice ends, so that each part can be charged by itself. */
INLINE void cut_own_slice(struct run *run, const struct task_struct *task)
{
    struct record *record = run->record;
    if (!run->control->is_tracing || (__u64)task != bpf_get_current_task())
        return;
    record->cpu = (struct record_cpu){
        .next_task = (__u64)task, .next_pid = record->pid, .steal_ns = steal_of(queue_at(task))};
    end_slice(run, 1);
}

/* The same for whichever task runs. If it came onto the CPU unseen, the slice before it is nobody's. */
GLOBAL int cut_slice(__u32 space, int came_unseen)
{
    struct run run;
    const struct task_struct *task = (void *)bpf_get_current_task();
    if (!begin(&run, &spaces, space, RECORD_CUT))
        return 0;
    run.record->task = came_unseen ? 0 : (__u64)task;
    run.record->pid = came_unseen ? RECORD_FOREIGN_PID : pid_at(task);
    run.record->cpu = (struct record_cpu){.next_task = (__u64)task, .next_pid = pid_at(task)};
    run.record->cpu.steal_ns = steal_of(queue_at(task));
    run.cpu->task = (__u64)task;
    return end_slice(&run, 1) ? send_slice(&run) : 0;
}
