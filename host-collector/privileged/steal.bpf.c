/*
 * Charges each wait of a vCPU, or of one of the VMM's helper threads, to what held its host CPU meanwhile.
 *
 * Each CPU keeps its last few holders. When a vCPU's wait on that CPU ends, they are gone through back to the
 * start of the wait. So a switch costs the same however many vCPUs are waiting.
 */
#include "ebpf/kernel.bpf.h"
#include "privsep/steal_layout.h"

struct holder {
    __u64 since_ns, task;
    __u32 pid, kind; /* the kind is STEAL_OWN_VCPU for any vCPU, and STEAL_PROCESS for kernel threads too */
    __u64 is_followed;
    char comm[16]; /* only of a task that has exited; the others' is read when they are charged */
};

struct history {
    __u64 newest;
    struct holder holders[STEAL_HISTORY];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1); /* the broker sets it to the number of CPUs */
    __type(key, __u32);
    __type(value, struct history);
} histories SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, STEAL_VCPUS);
    __type(key, __u32); /* a thread's id */
    __type(value, struct steal_vcpu);
} vcpus SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, STEAL_CHARGES);
    __type(key, struct steal_key);
    __type(value, struct steal_charge);
} charges SEC(".maps");

DECLARE_LICENSE;

static __always_inline struct steal_vcpu *vcpu_of(const struct task_struct *task)
{
    __u32 tid = task->pid;
    return bpf_map_lookup_elem(&vcpus, &tid);
}

/* It is not static, so that the verifier checks it once and not for every turn of the loop. */
__attribute__((noinline)) int charge(__u32 vmm, __u32 cpu, __u64 index, __u64 wait_ns)
{
    struct history *history = bpf_map_lookup_elem(&histories, &cpu);
    if (!history)
        return 0;
    const struct holder *holder = &history->holders[index % STEAL_HISTORY];
    struct steal_key key = {vmm, holder->pid, holder->kind};
    const struct task_struct *task = (const struct task_struct *)holder->task;
    int exists = !holder->comm[0] && (__u32)BPF_CORE_READ(task, tgid) == holder->pid;
    if (exists && key.kind == STEAL_PROCESS && BPF_CORE_READ(task, flags) & PF_KTHREAD)
        key.kind = STEAL_KERNEL;

    if (holder->pid == (vmm & ~STEAL_OF_HELPER))
        key.kind = holder->kind == STEAL_OWN_VCPU ? STEAL_OWN_VCPU : STEAL_OWN_VMM;
    else if (holder->kind == STEAL_OWN_VCPU)
        key.kind = STEAL_PROCESS;
    struct steal_charge *known = bpf_map_lookup_elem(&charges, &key), first = {.wait_ns = wait_ns};
    if (known) {
        __sync_fetch_and_add(&known->wait_ns, wait_ns);
        return 0;
    }
    if (exists)
        bpf_core_read(first.comm, sizeof first.comm, &task->comm);
    else
        __builtin_memcpy(first.comm, holder->comm, sizeof first.comm);
    bpf_map_update_elem(&charges, &key, &first, BPF_NOEXIST);
    return 0;
}

static __always_inline void charge_nobody(__u32 vmm, __u32 kind, __u64 wait_ns)
{
    struct steal_key key = {vmm, 0, kind};
    struct steal_charge *known = bpf_map_lookup_elem(&charges, &key), first = {.wait_ns = wait_ns};
    if (known)
        __sync_fetch_and_add(&known->wait_ns, wait_ns);
    else
        bpf_map_update_elem(&charges, &key, &first, BPF_NOEXIST);
}

static __always_inline void charge_wait(struct steal_vcpu *vcpu, __u32 cpu, __u64 now_ns)
{
    struct history *history = bpf_map_lookup_elem(&histories, &cpu);
    __u64 since_ns = vcpu->since_ns, until_ns = now_ns;
    if (!history || !since_ns)
        return;
    __u64 index = history->newest;
#pragma nounroll
    for (int step = 0; step < STEAL_HISTORY && until_ns > since_ns; step++, index--) {
        __u64 start_ns = history->holders[index % STEAL_HISTORY].since_ns;
        if (!start_ns || start_ns > until_ns)
            break;
        charge(vcpu->vmm, cpu, index, until_ns - (start_ns > since_ns ? start_ns : since_ns));
        until_ns = start_ns;
    }
    if (until_ns > since_ns)
        charge_nobody(vcpu->vmm, STEAL_UNSEEN, until_ns - since_ns);
}

SEC("tp_btf/sched_switch") int vmperf_holder(struct task_struct **arguments)
{
    __u32 cpu = bpf_get_smp_processor_id();
    struct history *history = bpf_map_lookup_elem(&histories, &cpu);
    if (!history)
        return 0;
    const struct task_struct *next = arguments[2];
    __u64 now_ns = bpf_ktime_get_ns();
    struct holder *holder = &history->holders[history->newest % STEAL_HISTORY];
    struct steal_vcpu *vcpu = holder->is_followed ? vcpu_of(arguments[1]) : 0;
    if (vcpu) {
        vcpu->since_ns = now_ns;
        int was_preempted = (__u64)arguments[0] & 1;
        vcpu->is_blocked = !was_preempted && task_is_blocked(arguments[1]);
    }

    __u32 pid = next->tgid;
    vcpu = pid ? vcpu_of(next) : 0;
    if (vcpu) {
        charge_wait(vcpu, cpu, now_ns);
        vcpu->since_ns = 0;
        vcpu->cpu = cpu + 1;
    }
    __u32 kind = vcpu && !(vcpu->vmm & STEAL_OF_HELPER) ? STEAL_OWN_VCPU : pid ? STEAL_PROCESS : STEAL_IDLE;
    holder->is_followed = vcpu != 0;
    if (holder->pid == pid && holder->kind == kind && holder->since_ns)
        return 0;
    holder = &history->holders[(history->newest + 1) % STEAL_HISTORY];
    holder->since_ns = now_ns;
    holder->pid = pid;
    holder->kind = kind;
    holder->is_followed = vcpu != 0;
    holder->task = (__u64)next;
    holder->comm[0] = 0;
    history->newest++;
    return 0;
}

static __always_inline void end_sleep(struct steal_vcpu *vcpu, __u64 now_ns)
{
    if (vcpu->is_blocked && vcpu->since_ns && !(vcpu->vmm & STEAL_OF_HELPER))
        charge_nobody(vcpu->vmm, STEAL_BLOCKED, now_ns - vcpu->since_ns);
    vcpu->is_blocked = 0;
    vcpu->since_ns = now_ns;
}

/* Until now it was asleep, and not waiting. */
SEC("tp_btf/sched_wakeup") int vmperf_woken(struct task_struct **arguments)
{
    struct steal_vcpu *vcpu = vcpu_of(arguments[0]);
    if (vcpu)
        end_sleep(vcpu, bpf_ktime_get_ns());
    return 0;
}

/* A sleeping vCPU is moved only as it wakes, when the kernel has marked it as waking. */
SEC("tp_btf/sched_migrate_task") int vmperf_moved(struct task_struct **arguments)
{
    struct steal_vcpu *vcpu = vcpu_of(arguments[0]);
    if (!vcpu)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    if (vcpu->cpu && task_state(arguments[0]) == 0)
        charge_wait(vcpu, vcpu->cpu - 1, now_ns);
    end_sleep(vcpu, now_ns);
    vcpu->cpu = (__u32)(__u64)arguments[1] + 1;
    return 0;
}

SEC("tp_btf/sched_process_exit") int vmperf_ended(struct task_struct **arguments)
{
    __u32 tid = arguments[0]->pid;
    bpf_map_delete_elem(&vcpus, &tid);
    __u32 cpu = bpf_get_smp_processor_id();
    struct history *history = bpf_map_lookup_elem(&histories, &cpu);
    if (history)
        bpf_get_current_comm(history->holders[history->newest % STEAL_HISTORY].comm,
                             sizeof history->holders[0].comm);

    return 0;
}
