#include "count/bpf/holders.h"

#include "tasks/top.h"

/* A wait of which less was seen is not taken to have been like that all along. */
enum {
    TELLING_NS = 300 * 1000
};

/* Processes of one name are one holder. Idle time, and processes that are gone, go to the unknown one. */
static void add_holder(share_vec *holders, uint32_t pid, uint64_t ns, const struct map *processes)
{
    VEC_EACH(holder, holders) {
        if (holder->id == pid) {
            holder->amount += ns;
            return;
        }
    }
    struct tracked_process *process = map_get(processes, pid);
    struct share share = {.amount = ns};
    if (process) {
        share = (struct share){SHARE_GUEST_PROCESS, pid, "", ns};
        top_name(process, share.name);
    }
    shares_add_by_name(holders, &share);
}

void holders_add_wait(const struct thread *thread, struct thread_wait wait, const struct cpu_slices *cpu,
                      const struct slice_rules *rules, const struct map *processes)
{
    struct held_span spans[HELD_SPANS + 1];
    size_t count =
        wait.from_ns < wait.to_ns ? slices_find_holders(cpu, rules, wait.from_ns, wait.to_ns, spans) : 0;
    uint64_t seen_ns = 0;
    for (size_t i = 0; i < count; i++)
        seen_ns += spans[i].end_ns - spans[i].start_ns;
    if (seen_ns >= TELLING_NS || (seen_ns && count >= HELD_SPANS))
        wait.weight *= (double)(wait.to_ns - wait.from_ns) / (double)seen_ns;
    VEC_EACH(tally, &thread->tallies)
        for (size_t i = 0; (*tally)->takes_holders && i < count; i++)
            add_holder(&(*tally)->holders, spans[i].pid,
                       (uint64_t)(wait.weight * (double)(spans[i].end_ns - spans[i].start_ns)), processes);
}
