#include "count/bpf/holders.h"

#include "base/text.h"
#include "tasks/top.h"

/* A wait of which less was seen is not taken to have been like that all along. */
enum {
    TELLING_NS = 300 * 1000
};

void holders_note_exit(struct ended_holder ended[HOLDERS_ENDED], const struct thread *thread,
                       const struct map *processes)
{
    struct tracked_process *process = map_get(processes, (uint64_t)thread->pid);
    if (!process || process->kernel_thread)
        return;
    struct ended_holder *holder = &ended[(uint32_t)thread->pid % HOLDERS_ENDED];
    *holder = (struct ended_holder){.pid = (uint32_t)thread->pid};
    top_name(process, holder->name);
    size_t count = 0;
    VEC_EACH(tally, &thread->tallies)
        if ((*tally)->takes_holders && count < HOLDERS_ENDED_TALLIES)
            holder->tallies[count++] = *tally;
}

static const struct ended_holder *find_ended(const struct holders *holders, uint32_t pid)
{
    const struct ended_holder *ended = &holders->ended[pid % HOLDERS_ENDED];
    return ended->pid == pid ? ended : NULL;
}

static bool belongs_to(const struct holders *holders, const struct held_span *span,
                       const struct tally *wanted)
{
    const struct ended_holder *ended = find_ended(holders, span->pid);
    for (size_t i = 0; ended && i < HOLDERS_ENDED_TALLIES; i++)
        if (ended->tallies[i] == wanted)
            return true;
    const struct thread *thread = threads_find(holders->threads, span->task);
    return thread && (uint32_t)thread->pid == span->pid && thread_has_tally(thread, wanted);
}

/* Processes of one name are one holder. */
static void add_holder(const struct holders *holders, struct tally *tally, const struct thread *waiter,
                       const struct held_span *span, uint64_t ns)
{
    struct list_row row = {span->pid ? ROW_UNKNOWN : ROW_KERNEL, .amount = ns};
    struct tracked_process *process = span->pid ? map_get(holders->processes, span->pid) : NULL;
    const struct ended_holder *ended = span->pid && !process ? find_ended(holders, span->pid) : NULL;
    if (process || ended) {
        row.kind = ROW_GUEST_PROCESS;
        row.id = span->pid;
        if (process)
            top_name(process, row.name);
        else
            TEXT_COPY(row.name, ended->name);
        bool is_own = span->pid == (uint32_t)waiter->pid || belongs_to(holders, span, tally);
        row.figures[HOLDER_OWN_NS] = is_own ? ns : 0;
        row.figures[HOLDER_KERNEL_NS] = process && process->kernel_thread ? ns : 0;
    }
    list_add_by_name(&tally->holders, &row);
}

void holders_add_wait(const struct holders *holders, const struct thread *thread, struct thread_wait wait,
                      const struct cpu_slices *cpu, const struct slice_rules *rules)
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
            add_holder(holders, *tally, thread, &spans[i],
                       (uint64_t)(wait.weight * (double)(spans[i].end_ns - spans[i].start_ns)));
}
