#include "count/perf/rivals.h"

#include "base/clock.h"
#include "base/memory.h"
#include "tasks/top.h"

enum {
    SHORTEST_SPAN_MS = 450,
    LONGEST_SPAN_MS = 60000,
    RIVALS_MAX = 64,
    PROCESSES_ASKED = 32,
    NAMES_BLAMED = 4,
    /* Looking at every process is worth it when a target waits for these parts of its runnable time and of a
     * CPU. */
    RUNNABLE_DIVISOR = 20,
    SPAN_DIVISOR = 200,
};

void rivals_deinit(struct rivals *rivals)
{
    map_deinit(&rivals->cpu_ns);
    VEC_FREE(&rivals->busiest);
}

static int busiest_first(const void *left, const void *right)
{
    const struct rival *one = left, *other = right;
    return (one->recent_ns < other->recent_ns) - (one->recent_ns > other->recent_ns);
}

/* A single thread is taken to have run where it last did. Several can be anywhere that they are allowed. */
static void locate(struct rival *rival, const struct tracked_process *process)
{
    struct proc_stat stat = {0};
    if (process->threads <= 1)
        proc_read_stat(rival->pid, &stat);
    if (stat.threads == 1)
        CPU_SET(stat.last_cpu, &rival->cpus);
    else if (sched_getaffinity(rival->pid, sizeof rival->cpus, &rival->cpus) < 0)
        memset(&rival->cpus, 0xff, sizeof rival->cpus);
}

/* Measures the processes, unless that was just done. Returns false if there is no recent span to go by yet.
 */
static bool measure(struct rivals *rivals, const struct selection *selection)
{
    const struct map *processes = selection_all_processes(selection);
    struct rivals next = {.measured_ns = clock_monotonic_ns()};
    if (next.measured_ns < rivals->measured_ns + SHORTEST_SPAN_MS * NS_PER_MS)
        return rivals->span_ns > 0;
    if (rivals->measured_ns && next.measured_ns < rivals->measured_ns + LONGEST_SPAN_MS * NS_PER_MS)
        next.span_ns = next.measured_ns - rivals->measured_ns;
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(processes, &cursor));) {
        struct tracked_process *process = entry->value;
        uint64_t cpu_ns = process_cpu_ns(process), before = (uintptr_t)map_get(&rivals->cpu_ns, entry->key);
        if (cpu_ns == UNMEASURED)
            continue;
        /* A map cannot hold 0, so each time is stored plus one. */
        map_put(&next.cpu_ns, entry->key, (void *)(uintptr_t)(cpu_ns + 1));
        uint64_t recent_ns = before ? quantity_rise(before - 1, cpu_ns) : cpu_ns;
        if (next.span_ns && recent_ns)
            VEC_PUSH(&next.busiest, ((struct rival){.pid = process->pid, .recent_ns = recent_ns}));
    }
    VEC_SORT(&next.busiest, busiest_first);
    next.busiest.count = MIN(next.busiest.count, (size_t)RIVALS_MAX);
    VEC_EACH(rival, &next.busiest) {
        struct tracked_process *process = map_get(processes, (uint64_t)rival->pid);
        locate(rival, process);
        top_name(process, rival->name);
    }
    struct rivals earlier = *rivals;
    *rivals = next;
    rivals_deinit(&earlier);
    return rivals->span_ns > 0;
}

static void find_usable_cpus(const struct selection *selection, size_t target, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    size_t cursor = 0;
    struct tracked_process *process;
    for (int i = 0; i < PROCESSES_ASKED && (process = selection_next_process(selection, target, &cursor));
         i++) {
        cpu_set_t allowed;
        if (sched_getaffinity(process->pid, sizeof allowed, &allowed) == 0)
            CPU_OR(cpus, cpus, &allowed);
    }
}

static bool shares_a_cpu(const struct rival *rival, const cpu_set_t *cpus)
{
    cpu_set_t both;
    CPU_AND(&both, &rival->cpus, cpus);
    return CPU_COUNT(&both) > 0;
}

static void blame(const struct rivals *rivals, const struct selection *selection, size_t target,
                  uint64_t wait_ns, double threads, share_vec *holders)
{
    cpu_set_t cpus;
    find_usable_cpus(selection, target, &cpus);
    double own_weight = threads > CPU_COUNT(&cpus) ? 1 - CPU_COUNT(&cpus) / threads : 0, total_ns = 0;
    share_vec names = {0};
    VEC_EACH(rival, &rivals->busiest) {
        double weight_ns =
            (double)rival->recent_ns * (selection_contains(selection, target, rival->pid) ? own_weight : 1);
        if (weight_ns >= 1 && shares_a_cpu(rival, &cpus)) {
            struct share share = {SHARE_GUEST_PROCESS, (uint64_t)rival->pid, "", (uint64_t)weight_ns};
            TEXT_COPY(share.name, rival->name);
            shares_add_by_name(&names, &share);
            total_ns += weight_ns;
        }
    }
    shares_sort(&names);
    /* Waits that their CPU time cannot explain, such as for an idle vCPU to wake, are nobody's fault. */
    double blamed_ns = MIN((double)wait_ns, total_ns * MAX(threads, 1));
    for (size_t i = 0; i < MIN(names.count, (size_t)NAMES_BLAMED); i++) {
        struct share *share = &names.items[i];
        share->amount = (uint64_t)(blamed_ns * (double)share->amount / total_ns);
        VEC_PUSH(holders, *share);
    }
    VEC_FREE(&names);
}

void rivals_find_holders(struct rivals *rivals, const struct selection *selection, size_t target,
                         const struct thread_times *times, struct rivals_mark *mark, share_vec *holders)
{
    uint64_t now_ns = clock_monotonic_ns(), span_ns = now_ns - mark->time_ns;
    uint64_t wait_ns = quantity_or_zero(quantity_rise(mark->wait_ns, times->wait_ns));
    uint64_t runnable_ns = wait_ns + quantity_rise(mark->cpu_ns, times->cpu_ns), blamed_ns = 0;
    if (!mark->time_ns) {
        measure(rivals, selection);
    } else if (wait_ns > runnable_ns / RUNNABLE_DIVISOR && wait_ns > span_ns / SPAN_DIVISOR) {
        if (!measure(rivals, selection))
            return;
        blame(rivals, selection, target, wait_ns, (double)runnable_ns / (double)span_ns, holders);
    }
    VEC_EACH(holder, holders)
        blamed_ns += holder->amount;
    VEC_ADD(holders)->amount = quantity_rise(blamed_ns, wait_ns);
    *mark = (struct rivals_mark){now_ns, times->cpu_ns, times->wait_ns};
}
