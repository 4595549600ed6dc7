/*
 * Times every sleep of every thread, and has perf take the stacks of some of them. A sleep lasts from the
 * switch away from the thread until its wakeup; the time from then until it runs is waiting for a CPU.
 */
#include "ebpf/kernel.bpf.h"
#include "profile/offcpu/sleep_layout.h"

DECLARE_LICENSE;

#define DECAY_SHIFT 27
#define ONE_IN_MAX (1 << 20)

const volatile struct sleep_settings settings;

#define MAP(name, kind, entries, key_type, value_type)                                                       \
    struct {                                                                                                 \
        __uint(type, kind);                                                                                  \
        __uint(max_entries, entries);                                                                        \
        __type(key, key_type);                                                                               \
        __type(value, value_type);                                                                           \
    } name SEC(".maps")

/* The agent sets the sizes of the first two. */
MAP(sleepers, BPF_MAP_TYPE_HASH, 1, __u32, struct sleeper);
/* Processes that the agent has found to be in no target. */
MAP(ignored, BPF_MAP_TYPE_HASH, 1, __u32, __u8);
/* Two events that write to the same ring: one takes a stack, and the other does not. */
MAP(stack_outputs, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 0, __u32, __u32);
MAP(plain_outputs, BPF_MAP_TYPE_PERF_EVENT_ARRAY, 0, __u32, __u32);
/* The time at which the CPU's token bucket will be full again. */
MAP(bucket_full_ns, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, __u64);
MAP(snapshot_space, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct sleep_snapshot);
/* When the agent asked for the threads that are asleep. */
MAP(scan_ns, BPF_MAP_TYPE_ARRAY, 1, __u32, __u64);
/* A switch was not timed, because `sleepers` was full. All CPUs share it, so it is written only once. */
MAP(overflowed, BPF_MAP_TYPE_ARRAY, 1, __u32, __u64);

#define ONLY_ENTRY(map) bpf_map_lookup_elem(&(map), &(__u32){0})

static __always_inline int is_asleep(struct task_struct *task)
{
    return task_state(task) != 0;
}

/* Before Linux 5.15, all of a thread's sleeps have the same site. */
static __always_inline __u32 site_tag(struct task_struct *task)
{
    if (!bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs))
        return 1;
    struct pt_regs___x86 *x86 = (void *)bpf_task_pt_regs(task);
    struct pt_regs___arm64 *arm64 = (void *)x86;
    __u64 mixed =
        bpf_core_field_exists(x86->ip) ? x86->ip * 0x9e3779b1 + x86->sp : arm64->pc * 0x9e3779b1 + arm64->sp;
    return (__u32)(mixed ^ mixed >> 32) | 1;
}

static __always_inline struct sleep_site *current_site(struct sleeper *sleeper)
{
    return &sleeper->sites[sleeper->site % SLEEP_SITES];
}

/* A new site takes the quietest place that holds no time. If there is none, it shares a place. */
static __always_inline struct sleep_site *choose_site(struct sleeper *sleeper, __u32 tag)
{
    __u32 chosen = SLEEP_SITES, least = ~0U;
    for (__u32 i = 0; i < SLEEP_SITES; i++) {
        if (sleeper->sites[i].tag == tag) {
            sleeper->site = i;
            return current_site(sleeper);
        }
    }
    for (__u32 i = 0; i < SLEEP_SITES; i++) {
        if (!sleeper->sites[i].skipped_ns && sleeper->sites[i].recent < least) {
            least = sleeper->sites[i].recent;
            chosen = i;
        }
    }
    sleeper->site = chosen < SLEEP_SITES ? chosen : tag >> 8;
    sleeper->site %= SLEEP_SITES;
    if (chosen < SLEEP_SITES)
        *current_site(sleeper) = (struct sleep_site){.tag = tag};
    return current_site(sleeper);
}

static __always_inline void decay_sites(struct sleeper *sleeper, __u64 now)
{
    __u32 periods = (__u32)(now >> DECAY_SHIFT) - sleeper->decay_period;
    if (!periods)
        return;
    sleeper->decay_period += periods;
    for (__u32 i = 0; i < SLEEP_SITES; i++)
        sleeper->sites[i].recent >>= periods < 31 ? periods : 31;
}

/*
 * Returns the `one_in` of a sleep at a site that has had `recent` of them. Each site may have as many stacks
 * as the bucket holds when it is full, and steeply fewer as it empties. So quiet sites keep all their stacks
 * while busy ones are sampled, and the bucket settles where it is refilled as fast as it is used.
 */
static __always_inline __u32 decide(__u32 recent, __u64 now)
{
    __u64 *full_ns = ONLY_ENTRY(bucket_full_ns), size_ns = settings.token_ns * settings.bucket_tokens;
    if (!full_ns)
        return 0;
    __u64 lacking_ns = *full_ns > now ? *full_ns - now : 0;
    if (lacking_ns >= size_ns)
        return 0;
    __u64 level = 1024 - lacking_ns * 1024 / size_ns,
          allowed = settings.bucket_tokens * level * level * level;
    __u64 one_in = (((__u64)recent << 30) + allowed - 1) / allowed;
    if (one_in > ONE_IN_MAX || (one_in > 1 && bpf_get_prandom_u32() % one_in))
        return 0;
    *full_ns = now + lacking_ns + settings.token_ns;
    return one_in;
}

static __always_inline void end_sleep(struct sleeper *sleeper, __u64 now)
{
    __u64 length = now > sleeper->changed_ns ? now - sleeper->changed_ns : 0;
    if (sleeper->one_in)
        sleeper->sampled_ns += length;
    else
        current_site(sleeper)->skipped_ns += length;
    sleeper->state = SLEEPER_RUNNABLE;
    sleeper->changed_ns = now;
}

/* The wakeup is missing if the scan added the thread just after it, or if the kernel left it out. */
static __always_inline void start_running(struct sleeper *sleeper, __u64 now)
{
    if (sleeper->state == SLEEPER_ASLEEP)
        end_sleep(sleeper, now);
    if (sleeper->state == SLEEPER_RUNNABLE && now > sleeper->changed_ns)
        sleeper->waited_ns += now - sleeper->changed_ns;
    sleeper->state = SLEEPER_RUNNING;
}

/* Some kernels leave out the switch to a thread. Its run time then tells when it got the CPU. */
static __always_inline void catch_up(struct sleeper *sleeper, struct task_struct *task, __u64 now)
{
    __u64 run_ns = task->se.sum_exec_runtime;
    start_running(sleeper, now - (run_ns - sleeper->run_ns));
    sleeper->run_ns = run_ns;
}

static __always_inline void end_thread(void *context, struct task_struct *task, __u32 tid)
{
    struct sleeper *sleeper = bpf_map_lookup_elem(&sleepers, &tid);
    if (!sleeper)
        return;
    if (sleeper->state != SLEEPER_RUNNING)
        catch_up(sleeper, task, bpf_ktime_get_ns());
    sleeper->state = SLEEPER_ENDED;
    bpf_perf_event_output(context, &plain_outputs, BPF_F_CURRENT_CPU, sleeper, sizeof *sleeper);
    bpf_map_delete_elem(&sleepers, &tid);
}

static __always_inline int is_wanted(struct task_struct *task)
{
    __u32 pid = task->tgid;
    return pid && !(task->flags & PF_EXITING) && !bpf_map_lookup_elem(&ignored, &pid);
}

static __always_inline void identify(struct sleeper *sleeper, struct task_struct *task, __u64 now)
{
    sleeper->pid = task->tgid;
    sleeper->tid = task->pid;
    sleeper->since_ns = now;
    sleeper->run_ns = task->se.sum_exec_runtime;
    sleeper->is_kernel_thread = (task->flags & PF_KTHREAD) != 0;
}

static __always_inline struct sleeper *add_sleeper(struct task_struct *task, __u32 tid)
{
    struct sleeper fresh = {0};
    identify(&fresh, task, bpf_ktime_get_ns());
    bpf_map_update_elem(&sleepers, &tid, &fresh, BPF_NOEXIST);
    struct sleeper *sleeper = bpf_map_lookup_elem(&sleepers, &tid);
    __u64 *flag = sleeper ? 0 : ONLY_ENTRY(overflowed);
    if (flag && !*flag)
        *flag = 1;
    return sleeper;
}

/* Returns the time, if it had to read it, or else 0. */
static __always_inline __u64 switch_out(void *context, struct task_struct *task, int preempted)
{
    __u32 tid = task->pid;
    if (!tid)
        return 0;
    if (task->flags & PF_EXITING) {
        end_thread(context, task, tid);
        return 0;
    }
    struct sleeper *sleeper = bpf_map_lookup_elem(&sleepers, &tid);
    if (!sleeper && (!is_wanted(task) || !(sleeper = add_sleeper(task, tid))))
        return 0;
    __u64 now = bpf_ktime_get_ns();
    catch_up(sleeper, task, now);
    sleeper->changed_ns = now;
    if (preempted || !is_asleep(task)) {
        sleeper->state = SLEEPER_RUNNABLE;
        return now;
    }
    sleeper->state = SLEEPER_ASLEEP;
    sleeper->sleeps++;
    decay_sites(sleeper, now);
    sleeper->one_in = decide(++choose_site(sleeper, site_tag(task))->recent, now);
    if (sleeper->one_in) {
        sleeper->sampled_sleeps++;
        bpf_perf_event_output(context, &stack_outputs, BPF_F_CURRENT_CPU, sleeper, sizeof *sleeper);
    }
    return now;
}

SEC("tp_btf/sched_switch")
int vmperf_switch(__u64 *arguments)
{
    __u64 now = switch_out(arguments, (struct task_struct *)arguments[1], (__u8)arguments[0]);
    __u32 next = ((struct task_struct *)arguments[2])->pid;
    struct sleeper *sleeper = next ? bpf_map_lookup_elem(&sleepers, &next) : 0;
    if (sleeper)
        start_running(sleeper, now ? now : bpf_ktime_get_ns());
    return 0;
}

/* Unlike sched_waking, this comes under the run queue's lock, and so after the thread's sched_switch. */
SEC("tp_btf/sched_wakeup")
int vmperf_wakeup(__u64 *arguments)
{
    __u32 tid = ((struct task_struct *)arguments[0])->pid;
    struct sleeper *sleeper = bpf_map_lookup_elem(&sleepers, &tid);
    if (sleeper && sleeper->state == SLEEPER_ASLEEP)
        end_sleep(sleeper, bpf_ktime_get_ns());
    return 0;
}

/* The new program may belong to a target that the old one did not. */
SEC("tp_btf/sched_process_exec")
int vmperf_exec(__u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    __u32 pid = task->tgid;
    end_thread(arguments, task, (__u32)arguments[1]);
    bpf_map_delete_elem(&ignored, &pid);
    return 0;
}

/* Reports each thread that is asleep and not known yet, and times its sleep from the start of the scan. */
SEC("iter/task")
int vmperf_scan(struct bpf_iter__task *iterator)
{
    struct seq_file *output = iterator->meta->seq;
    struct task_struct *task = iterator->task;
    struct sleep_snapshot *snapshot = ONLY_ENTRY(snapshot_space);
    __u64 *start_ns = ONLY_ENTRY(scan_ns);
    if (!task || !snapshot || !start_ns || !is_asleep(task) || !is_wanted(task))
        return 0;
    __u32 tid = task->pid;
    if (bpf_map_lookup_elem(&sleepers, &tid))
        return 0;
    struct sleeper *sleeper = &snapshot->sleeper;
    *sleeper = (struct sleeper){
        .changed_ns = *start_ns, .sleeps = 1, .sampled_sleeps = 1, .one_in = 1, .state = SLEEPER_ASLEEP};
    identify(sleeper, task, bpf_ktime_get_ns());
    sleeper->sites[0].tag = site_tag(task);
    bpf_probe_read_kernel(snapshot->registers, settings.register_bytes, (void *)bpf_task_pt_regs(task));
    long size = bpf_get_task_stack(task, snapshot->kernel_chain, sizeof snapshot->kernel_chain, 0);
    snapshot->kernel_count = size > 0 ? (__u64)size / sizeof *snapshot->kernel_chain : 0;
    /* If the output is full, this task comes again at the next read. */
    if (bpf_seq_write(output, snapshot, sizeof *snapshot) == 0)
        bpf_map_update_elem(&sleepers, &tid, sleeper, BPF_NOEXIST);
    return 0;
}
