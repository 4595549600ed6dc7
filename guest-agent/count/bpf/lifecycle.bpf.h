/* Part of counting.bpf.c: reports forks, execs, renames, moves and exits, and opens provisional accounts. */
#pragma once

#ifndef CLONE_INTO_CGROUP
#define CLONE_INTO_CGROUP 0x200000000ULL
#endif

FUNCTION struct shared_owner *find_or_add_owner(__u32 key)
{
    struct shared_owner *owner = element(&owners, key);
    if (owner)
        return owner;
    struct shared_owner fresh = {.since_ns = bpf_ktime_get_ns()};
    bpf_map_update_elem(&owners, &key, &fresh, BPF_NOEXIST);
    return element(&owners, key);
}

/* `size` must be a constant. Returns null if the ring is full. */
INLINE void *begin_event(struct shared_control *control, __u64 size, __u32 kind, __u32 pid, __u32 tid)
{
    struct shared_event *event = bpf_ringbuf_reserve(&events, size, 0);
    if (event)
        *event = (struct shared_event){.time_ns = bpf_ktime_get_ns(), .kind = kind, .pid = pid, .tid = tid};
    else
        ADD(control->lost_events, 1);
    return event;
}

INLINE int send_event(const struct shared_control *control, void *event)
{
    int urgent =
        control->wants_wakeup || bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > settings.ring_size / 4;
    bpf_ringbuf_submit(event, urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    return 0;
}

/* If there is no account left, the key keeps the one that it had, and the event names none. */
FUNCTION void open_account(struct shared_event *event, __u32 key)
{
    struct shared_owner *owner = find_or_add_owner(key);
    __u32 reference;
    event->key = key;
    if (owner && bpf_map_pop_elem(&free_accounts, &reference) == 0)
        owner->provisional = event->account = reference;
}

/* A thread's own entry comes before its process's, so it needs a provisional account too. */
INLINE void open_thread_account(struct shared_control *control, __u32 pid)
{
    const struct shared_owner *process = element(&owners, pid);
    struct shared_event *event =
        process && process->split ? begin_event(control, sizeof *event, SHARED_THREAD_ACCOUNT, pid, pid) : 0;
    if (!event)
        return;
    open_account(event, pid | SHARED_THREAD_KEY);
    send_event(control, event);
}

INLINE void report_move(struct shared_control *control, __u32 pid, __u64 path)
{
    struct shared_text_event *move =
        begin_event(control, sizeof *move + SHARED_SHORT_TEXT, SHARED_MOVE, pid, pid);
    if (!move)
        return;
    long size = bpf_probe_read_kernel_str(move->text, SHARED_SHORT_TEXT, (void *)path);
    move->event.text_size = size > 0 ? size : 0;
    open_account(&move->event, pid);
    send_event(control, move);
}

SEC("raw_tp/task_newtask") int vmperf_fork(TASK_CONTEXT)
{
    WITH_STATE;
    __u64 child = context->args[0], flags = context->args[1], parent = bpf_get_current_task();
    __u32 tid = tid_of(control, child), parent_pid = pid_of(control, parent);
    __u32 is_thread = (flags & CLONE_THREAD) != 0, key = is_thread ? tid | SHARED_THREAD_KEY : tid;
    if (!tid)
        return 0;
    const struct shared_owner *process = parent_pid ? element(&owners, parent_pid) : 0;
    __u32 inherited = process ? account_of_owner(process) : 0;
    int has_entry = is_thread ? process && process->split : inherited != 0;
    struct shared_owner fresh = {.account = is_thread ? 0 : inherited, .since_ns = bpf_ktime_get_ns()};
    if (has_entry)
        bpf_map_update_elem(&owners, &key, &fresh, BPF_ANY);
    else
        bpf_map_delete_elem(&owners, &key);
    if (inherited)
        set_thread(control, child, 0, (struct shared_thread){fresh.since_ns, SHARED_THREAD_WAITS, inherited});

    struct shared_event *event =
        begin_event(control, sizeof *event, SHARED_FORK, is_thread ? parent_pid : tid, tid);
    if (event) {
        event->parent_pid = parent_pid;
        event->parent_tid = tid_of(control, parent);
        bpf_get_current_comm(event->comm, sizeof event->comm);
        if (has_entry)
            open_account(event, key);
        send_event(control, event);
    }
    if (flags & CLONE_INTO_CGROUP && !is_thread)
        report_move(control, tid, 0);
    return 0;
}

/* An exec passes through here as well, at the point from which perf counts the new program. */
SEC("raw_tp/task_rename") int vmperf_rename(TASK_CONTEXT)
{
    WITH_STATE;
    __u64 task = context->args[0];
    __u32 pid = pid_of(control, task), tid = tid_of(control, task);
    struct shared_event *event = pid ? begin_event(control, sizeof *event, SHARED_RENAME, pid, tid) : 0;
    if (!event)
        return 0;
    bpf_probe_read_kernel_str(event->comm, sizeof event->comm, (void *)context->args[1]);
    if (pid != tid)
        return send_event(control, event);
    open_account(event, pid);
    send_event(control, event);
    open_thread_account(control, pid);
    restart_stretch();
    return 0;
}

INLINE void describe_program(struct shared_text_event *exec, __u64 memory, __u64 start, __u64 size)
{
    if (bpf_probe_read_user(exec->text, size, (void *)start) == 0)
        exec->event.text_size = size;
    __u64 dentry = read_word(read_word(memory + settings.offsets.exe_file) + settings.offsets.file_dentry);
    bpf_probe_read_kernel_str(exec->executable, sizeof exec->executable,
                              (void *)read_word(dentry + settings.offsets.dentry_name));
}

SEC("raw_tp/sched_process_exec") int vmperf_exec(TASK_CONTEXT)
{
    WITH_STATE;
    __u64 task = context->args[0], memory = 0, start = 0, size = 0;
    __u32 pid = pid_of(control, task);
    if (!pid)
        return 0;
    if (settings.offsets.mm) {
        memory = read_word(task + settings.offsets.mm);
        start = read_word(memory + settings.offsets.arg_start);
        size = read_word(memory + settings.offsets.arg_end) - start;
    }
    struct shared_text_event *exec;
    if (size > SHARED_SHORT_TEXT && control->wants_long_text) {
        if ((exec = begin_event(control, sizeof *exec + SHARED_LONG_TEXT, SHARED_EXEC, pid, pid)))
            describe_program(exec, memory, start, size < SHARED_LONG_TEXT ? size : SHARED_LONG_TEXT);
    } else if ((exec = begin_event(control, sizeof *exec + SHARED_SHORT_TEXT, SHARED_EXEC, pid, pid))) {
        describe_program(exec, memory, start, size < SHARED_SHORT_TEXT ? size : SHARED_SHORT_TEXT);
    }
    if (!exec)
        return 0;
    bpf_get_current_comm(exec->event.comm, sizeof exec->event.comm);
    /* It keeps the account from the change of name, unless the agent has closed that already. */
    const struct shared_owner *owner = element(&owners, pid);
    if (owner && is_open(owner->provisional))
        return send_event(control, exec);
    open_account(&exec->event, pid);
    send_event(control, exec);
    restart_stretch();
    return 0;
}

SEC("raw_tp/cgroup_attach_task") int vmperf_move(TASK_CONTEXT)
{
    WITH_STATE;
    __u32 pid = pid_of(control, context->args[2]);
    if (!pid)
        return 0;
    report_move(control, pid, context->args[1]);
    restart_stretch();
    return 0;
}

SEC("raw_tp/sched_process_exit") int vmperf_exit(TASK_CONTEXT)
{
    WITH_STATE;
    __u32 pid = pid_of(control, context->args[0]);
    struct shared_event *event =
        pid ? begin_event(control, sizeof *event, SHARED_EXIT, pid, tid_of(control, context->args[0])) : 0;
    return event ? send_event(control, event) : 0;
}
