/*
 * The programs behind shared counting. records.h says what they report.
 *
 * The iterator and the hooks on a task's life are always in use. The scheduler program, which is the three
 * programs at the end, is attached only while the budget allows.
 */
#include "count/bpf/record_writer.bpf.h"

#define CLONE_THREAD 0x10000
#define CLONE_INTO_CGROUP 0x200000000ULL
#define BINPRM_FLAGS_ENFORCE_NONDUMP 1

enum {
    CGROUP_DEPTH_MAX = 16,
    PATH_MASK = 2047,
};

DECLARE_LICENSE;

SEC("raw_tp") int vmperf_cut(void *context)
{
    (void)context;
    return cut_slice(RECORD_CUT, 0);
}

/* The agent runs this just after it has made the kernel update the clock of its own run queue. */
SEC("raw_tp") int vmperf_calibrate(void *context)
{
    (void)context;
    struct counting_control *control = element(&controls, 0);
    const struct task_struct *task = (void *)bpf_get_current_task();
    const struct rq *queue = BPF_CORE_READ(task, se.cfs_rq, rq);
    if (!control)
        return 0;
    __u64 clock = BPF_CORE_READ(queue, clock);
    control->clock_offset_ns = bpf_ktime_get_ns() - clock;
    control->namespace_level = BPF_CORE_READ(task, thread_pid, level);
    control->has_false_waits = bpf_core_field_exists(task->se.sched_delayed);
    if (bpf_core_field_exists(queue->prev_steal_time_rq) && BPF_CORE_READ(queue, prev_steal_time_rq))
        control->excludes_steal = 1;
    if (steal_of((__u64)queue))
        control->has_steal = 1;
    return 0;
}

SEC("iter/task") int vmperf_tasks(struct bpf_iter__task *iterator)
{
    const struct task_struct *task = iterator->task;
    struct record *record = element(&spaces, SPACE_ITERATOR);
    if (!task || !record)
        return 0;
    record->time_ns = bpf_ktime_get_ns();
    record->kind = RECORD_SNAPSHOT;
    record->flags = 0;
    record->cpu_number = task->se.cfs_rq->rq->cpu;
    const struct signal_struct *process = task->signal;
    if (task->pid == task->tgid)
        record->ended = (struct record_ended){process->sum_sched_runtime, process->nvcsw, process->nivcsw,
                                              process->min_flt, process->maj_flt};
    if (describe(record, task))
        bpf_seq_write(iterator->meta->seq, record, sizeof *record);
    return 0;
}

INLINE struct record_text *text_of(struct record *record)
{
    return (struct record_text *)record->counters;
}

INLINE int send_text(struct run *run, __u64 length)
{
    return send_event(run, sizeof(struct record) + RECORD_NAME_SIZE + at_most(length, RECORD_LONG_TEXT), 1);
}

/* Returns the new length of the text. */
GLOBAL __u64 append_name(__u64 length, __u64 name)
{
    struct record *record = element(&text_spaces, TEXT_SPACE_FORK);
    long size = record ? bpf_probe_read_kernel_str(text_of(record)->text + (length & PATH_MASK),
                                                   RECORD_SHORT_TEXT, (void *)name)
                       : 0;
    return size > 0 ? length + size : length;
}

INLINE const struct kernfs_node *parent_of(const struct kernfs_node *node)
{
    if (bpf_core_field_exists(node->parent))
        return BPF_CORE_READ(node, parent);
    return BPF_CORE_READ((const struct kernfs_node___from_6_15 *)node, __parent);
}

/* No tracepoint gives the path of a cgroup that a process is born into. */
GLOBAL __u64 list_cgroup_names(__u64 task)
{
    const struct kernfs_node *node = BPF_CORE_READ((const struct task_struct *)task, cgroups, dfl_cgrp, kn);
    __u64 length = 0;
    for (int depth = 0; depth < CGROUP_DEPTH_MAX && node; depth++, node = parent_of(node))
        length = append_name(length, (__u64)BPF_CORE_READ(node, name));
    return length;
}

SEC("tp_btf/task_newtask") int vmperf_fork(__u64 *arguments)
{
    const struct counting_control *control = element(&controls, 0);
    const struct task_struct *child = (void *)arguments[0], *parent = (void *)bpf_get_current_task();
    __u64 flags = arguments[1];
    struct run run;
    if (!control || (flags & CLONE_THREAD && !control->wants_threads) ||
        !begin(&run, &text_spaces, TEXT_SPACE_FORK, RECORD_FORK) || !describe(run.record, child))
        return 0;
    *(struct record_fork *)run.record->counters = (struct record_fork){pid_at(parent), tid_at(parent)};
    if (!(flags & CLONE_THREAD))
        clear_tag(run.control, run.record->pid);
    send_event(&run, sizeof(struct record) + sizeof(struct record_fork), 1);
    if (flags & CLONE_THREAD || !(flags & CLONE_INTO_CGROUP))
        return 0;
    run.record->kind = RECORD_MOVE;
    run.record->flags |= RECORD_PATH_REVERSED;
    return send_text(&run, list_cgroup_names(run.record->task));
}

/* An exec passes through here as well, at the point from which perf counts the new program. */
SEC("tp_btf/task_rename") int vmperf_rename(__u64 *arguments)
{
    const struct task_struct *task = (void *)arguments[0];
    struct run run;
    if (!begin(&run, &spaces, RECORD_RENAME, RECORD_RENAME) || !describe(run.record, task))
        return 0;
    struct record_thread *thread = &run.record->thread;
    thread->comm[0] = thread->comm[1] = 0;
    bpf_probe_read_kernel_str(thread->comm, sizeof thread->comm, (void *)arguments[1]);
    int renames_process = thread->tid == run.record->pid;
    if (renames_process) {
        clear_tag(run.control, run.record->pid);
        cut_own_slice(&run, task);
    }
    return send_event(&run, size_of(run.record), renames_process || run.control->wants_threads);
}

SEC("tp_btf/sched_process_exec") int vmperf_exec(__u64 *arguments)
{
    const struct task_struct *task = (void *)arguments[0];
    const struct linux_binprm *program = (void *)arguments[2];
    struct run run;
    if (!begin(&run, &text_spaces, TEXT_SPACE_EXEC, RECORD_EXEC) || !describe(run.record, task))
        return 0;
    /* begin_new_exec drops the events of a process that is not dumpable. */
    if (program->per_clear || program->interp_flags & BINPRM_FLAGS_ENFORCE_NONDUMP ||
        task->cred->uid.val != task->cred->euid.val)
        run.record->flags |= RECORD_MAY_DETACH;
    struct record_text *text = text_of(run.record);
    const struct mm_struct *memory = task->mm;
    bpf_probe_read_kernel_str(text->executable, sizeof text->executable,
                              BPF_CORE_READ(memory, exe_file, f_path.dentry, d_name.name));
    __u64 size = memory->arg_end - memory->arg_start;
    size = at_most(run.control->wants_long_text ? size : at_most(size, RECORD_SHORT_TEXT), RECORD_LONG_TEXT);
    return send_text(&run, bpf_probe_read_user(text->text, size, (void *)memory->arg_start) ? 0 : size);
}

SEC("tp_btf/cgroup_attach_task") int vmperf_move(__u64 *arguments)
{
    const struct counting_control *control = element(&controls, 0);
    const struct task_struct *task = (void *)arguments[2];
    if (control && control->is_tracing && (__u64)task == bpf_get_current_task())
        cut_slice(SPACE_MOVE_CUT, 0);
    struct run run;
    if (!begin(&run, &text_spaces, TEXT_SPACE_MOVE, RECORD_MOVE) || !describe(run.record, task))
        return 0;
    clear_tag(run.control, run.record->pid);
    long size = bpf_probe_read_kernel_str(text_of(run.record)->text, RECORD_LONG_TEXT, (void *)arguments[1]);
    return send_text(&run, size > 0 ? size : 0);
}

SEC("tp_btf/sched_process_exit") int vmperf_exit(__u64 *arguments)
{
    const struct task_struct *task = (void *)arguments[0];
    struct run run;
    if (!begin(&run, &spaces, RECORD_EXIT, RECORD_EXIT) || !describe(run.record, task))
        return 0;
    if (may_be_wanted(run.control, task, run.record->pid))
        cut_own_slice(&run, task);
    return send_event(&run, size_of(run.record), run.control->wants_threads);
}

SEC("tp_btf/sched_process_free") int vmperf_free(__u64 *arguments)
{
    const struct task_struct *task = (void *)arguments[0];
    struct run run;
    if (task->pid != task->tgid || !begin(&run, &spaces, RECORD_FREE, RECORD_FREE))
        return 0;
    /* It has no ids any more, and its cgroup may be gone, which makes those parts of the snapshot 0. */
    run.record->task = (__u64)task;
    take_snapshot(run.record, task);
    return send_event(&run, sizeof(struct record), 0);
}

SEC("tp_btf/sched_switch") int vmperf_switch(__u64 *arguments)
{
    const struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
    struct run run;
    if (!begin(&run, &spaces, RECORD_SWITCH, RECORD_SWITCH))
        return 0;
    struct record *record = run.record;
    const struct rq *queue = next->se.cfs_rq->rq;
    record->task = (__u64)previous;
    record->pid = pid_of(previous);
    record->cpu = (struct record_cpu){
        .next_task = (__u64)next,
        .next_pid = pid_of(next),
    };
    /* A pointer that has been through a map is a number to the verifier. */
    record->cpu.steal_ns = (__u64)queue;
    record->cpu.steal_ns = steal_of(*(volatile __u64 *)&record->cpu.steal_ns);
    int wants_previous = may_be_wanted(run.control, previous, record->pid);
    int wants_next = may_be_wanted(run.control, next, record->cpu.next_pid);
    run.cpu->task = (__u64)next;
    end_slice(&run, wants_previous | wants_next);
    if (wants_previous) {
        take_snapshot(record, previous);
        record->thread.since = record->thread.has_false_wait = 0;
        if (arguments[0] & 1)
            record->thread.state = THREAD_QUEUED; /* preempted, even if it was about to sleep */
    }
    __u64 queued = next->sched_info.last_queued;
    record->cpu.next_run_ns = next->se.sum_exec_runtime;
    record->cpu.waited_ns = queued ? queue->clock - queued : 0;
    if (wants_next && queued) {
        record->cpu.away_ns = queued - next->sched_info.last_arrival;
        record->flags |= io_state_of(next) != THREAD_ASLEEP ? RECORD_NEXT_WAS_IN_IO : 0;
    }
    return send_slice(&run);
}

/* Reports where a false wait ends. It is attached only on kernels that have them. */
SEC("tp_btf/sched_waking") int vmperf_waking(__u64 *arguments)
{
    const struct task_struct *task = (void *)arguments[0];
    struct run run;
    if (task->sched_info.last_queued && begin(&run, &spaces, RECORD_SNAPSHOT, RECORD_SNAPSHOT) &&
        describe(run.record, task) && send(run.record, sizeof(struct record), 0))
        run.cpu->lost_slices++;
    return 0;
}

/* Some kernels leave out sched_switch for some tasks. From Linux 6.16, the task that follows can make up for
 * it. */
SEC("raw_tp/sched_exit_tp") int vmperf_arrival(void *context)
{
    (void)context;
    const struct counting_cpu *cpu = element(&cpus, bpf_get_smp_processor_id());
    return cpu && cpu->task != bpf_get_current_task() ? cut_slice(SPACE_ARRIVAL, 1) : 0;
}
