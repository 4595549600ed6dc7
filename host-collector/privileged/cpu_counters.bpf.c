/*
 * Charges what each CPU's counters have counted to the VM that was running there. The counters are read when
 * a VM's thread arrives on a CPU and when it leaves, so no perf event is attached to any thread.
 */
#include "ebpf/kernel.bpf.h"
#include "privsep/host_events_layout.h"

/* Two clocks are read one after the other, so the same span can differ by this much between them. */
#define CLOCK_SKEW_NS 2000

const volatile struct group_settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4 * HOST_EVENT_VMS);
    __type(key, __u32);   /* the pid of a VMM or of a vhost worker */
    __type(value, __u32); /* the VM's slot, plus one */
} owners SEC(".maps");

/* The broker sizes these four. Each CPU's counters begin with a clock that always runs. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} counters SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32); /* a CPU */
    __type(value, struct cpu_slice);
} slices SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __type(key, __u32); /* a group */
    __type(value, __s64[GROUP_COUNTERS]);
} starts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32); /* a VM's slot times the number of groups, plus a group */
    __type(value, struct group_total);
} totals SEC(".maps");

DECLARE_LICENSE;

/* Negative if it cannot be read. Some kernels, such as Debian's 6.12, lack bpf_perf_event_read_value. */
static __always_inline __s64 read_counter(__u32 index)
{
    return (__s64)bpf_perf_event_read(
        &counters, bpf_get_smp_processor_id() * (1 + settings.groups * GROUP_COUNTERS) + index);
}

/* It is not static, so that the verifier checks it once and not for every turn of the loop. */
__attribute__((noinline)) int end_group(__u64 group, __u32 vm, __u64 run_ns, __u64 clock_ns)
{
    __s64 *start = bpf_map_lookup_elem(&starts, &(__u32){(__u32)group}), rises[GROUP_COUNTERS] = {0};
    if (!start || group >= HOST_EVENT_GROUPS_MAX)
        return 0;
    int has_clock = settings.has_clock[group], is_read = 1;
#pragma unroll
    for (int i = 0; i < GROUP_COUNTERS; i++) {
        if (i < GROUP_MEMBERS_MAX ? i >= settings.members[group] : !has_clock)
            continue;
        __s64 now = read_counter(1 + group * GROUP_COUNTERS + i);
        is_read &= (now | start[i]) >= 0;
        rises[i] = now - start[i];
        start[i] = now;
    }
    __u32 index = (vm - 1) * settings.groups + group;
    struct group_total *total = vm ? bpf_map_lookup_elem(&totals, &index) : 0;
    if (!total)
        return 0;
    __u64 counted_ns = rises[GROUP_MEMBERS_MAX];
    __sync_fetch_and_add(&total->run_ns, run_ns);
    if (!is_read || (has_clock && !counted_ns)) {
        __sync_fetch_and_add(&total->missed_ns, run_ns);
        return 0;
    }
    if (has_clock && clock_ns > counted_ns + CLOCK_SKEW_NS)
        __sync_fetch_and_add(&total->missed_ns, clock_ns - counted_ns);
    __sync_fetch_and_add(&total->values[0], rises[0]);
    __sync_fetch_and_add(&total->values[1], rises[1]);
    return 0;
}

/* Ends this CPU's slice, and begins one for the process `pid`. */
static __always_inline void switch_to(__u32 pid, int is_forced)
{
    __u32 cpu = bpf_get_smp_processor_id();
    struct cpu_slice *slice = bpf_map_lookup_elem(&slices, &cpu);
    __u32 *owner = pid ? bpf_map_lookup_elem(&owners, &pid) : 0;
    __u32 vm = owner ? *owner : 0;
    if (!slice || (slice->vm == vm && !is_forced))
        return;
    __u64 now_ns = bpf_ktime_get_ns(), clock = read_counter(0);
#pragma nounroll
    for (__u32 group = 0; group < settings.groups; group++)
        end_group(group, slice->vm, now_ns - slice->start_ns, clock - slice->start_clock);
    slice->vm = vm;
    slice->start_ns = now_ns;
    slice->start_clock = clock;
}

SEC("tp_btf/sched_switch") int vmperf_switch(struct task_struct **arguments)
{
    switch_to(arguments[2]->tgid, 0);
    return 0;
}

/* The broker runs it on a CPU, because a busy vCPU can go without a switch for good. */
SEC("raw_tp") int vmperf_flush(void *unused __attribute__((unused)))
{
    switch_to(bpf_get_current_pid_tgid() >> 32, 1);
    return 0;
}

/* The pid can be another process's soon. */
SEC("tp_btf/sched_process_exit") int vmperf_exit(struct task_struct **arguments)
{
    __u32 pid = arguments[0]->tgid;
    if (arguments[0]->signal->live.counter == 0 && bpf_map_lookup_elem(&owners, &pid))
        bpf_map_delete_elem(&owners, &pid);
    return 0;
}
