/*
 * Part of counting.bpf.c: times the waits of watched threads.
 *
 * A thread waits for a CPU from when it last left one or woke, whichever is later. No time from before its
 * process was watched is charged.
 */
#pragma once

INLINE void set_thread(struct shared_control *control, __u64 task, struct shared_thread *entry,
                       struct shared_thread value)
{
    if (entry)
        *entry = value;
    else if (bpf_map_update_elem(&threads, &task, &value, BPF_ANY))
        ADD(control->untimed_threads, 1);
}

INLINE void charge_wait(__u32 reference, __u32 word, __u64 since_ns, __u64 watched_ns, __u64 now_ns)
{
    struct shared_account *account = account_at(reference);
    since_ns = since_ns > watched_ns ? since_ns : watched_ns;
    if (account && now_ns > since_ns)
        ADD(account->words[word], now_ns - since_ns);
}

INLINE void charge_runtime(struct shared_cpu *cpu, __u64 task)
{
    if (!settings.offsets.runtime)
        return;
    struct shared_account *account = account_at(cpu->current.account);
    __u64 runtime_ns = read_word(task + settings.offsets.runtime);
    if (account && runtime_ns > cpu->runtime_ns)
        ADD(account->words[SHARED_RAN_NS], runtime_ns - cpu->runtime_ns);
    cpu->runtime_ns = runtime_ns;
}

INLINE __u32 state_on_leaving(__u64 task)
{
    if (!settings.offsets.state)
        return SHARED_THREAD_IDLE;
    if (read_number(task + settings.offsets.state) == 0)
        return SHARED_THREAD_WAITS;
    return read_number(task + settings.offsets.in_iowait) & settings.offsets.in_iowait_mask
               ? SHARED_THREAD_IN_IO
               : SHARED_THREAD_IDLE;
}

GLOBAL int leave_cpu(__u64 task, __u32 preempted, __u64 now_ns)
{
    WITH_STATE;
    cpu->current.switches++;
    charge_runtime(cpu, task);
    set_thread(control, task, bpf_map_lookup_elem(&threads, &task),
               (struct shared_thread){now_ns, preempted ? SHARED_THREAD_WAITS : state_on_leaving(task),
                                      cpu->current.account});
    return 0;
}

GLOBAL int arrive_on_cpu(__u64 task, __u32 reference, __u64 watched_ns, __u64 now_ns)
{
    WITH_STATE;
    struct shared_thread *thread = bpf_map_lookup_elem(&threads, &task);
    /* If a sleeping thread's wakeup was not seen, its sleep must not pass for a wait. */
    if (!thread || thread->state == SHARED_THREAD_WAITS || !settings.offsets.state)
        charge_wait(reference, SHARED_WAIT_NS, thread ? thread->since_ns : 0, watched_ns, now_ns);
    if (thread)
        thread->state = SHARED_THREAD_IDLE;
    if (settings.offsets.runtime)
        cpu->runtime_ns = read_word(task + settings.offsets.runtime);
    return 0;
}

INLINE void wake_thread(struct shared_control *control, __u64 task, __u32 reference, __u64 watched_ns)
{
    struct shared_thread *thread = bpf_map_lookup_elem(&threads, &task);
    __u64 now_ns = bpf_ktime_get_ns();
    /* A thread that has not run since it was watched has no entry, and may have been in I/O all the while. */
    if (thread ? thread->state == SHARED_THREAD_IN_IO
               : read_number(task + settings.offsets.in_iowait) & settings.offsets.in_iowait_mask)
        charge_wait(reference, SHARED_IO_NS, thread ? thread->since_ns : 0, watched_ns, now_ns);
    set_thread(control, task, thread, (struct shared_thread){now_ns, SHARED_THREAD_WAITS, reference});
}
