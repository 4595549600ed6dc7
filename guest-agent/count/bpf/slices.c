#include "count/bpf/slices.h"

#include "model/status.h"

enum {
    /* A record that took longer than this was interrupted by the host. */
    PROBE_NS_MAX = 30000,
    PROBE_NS_MAX_PER_COUNTER = 20000,
    ERRNO_MAX = 4095,
};

static bool is_value(uint64_t counter)
{
    return counter < (uint64_t)-ERRNO_MAX;
}

static void add_busy_time(struct cpu_slices *cpu, uint64_t now_ns)
{
    if (cpu->is_known && cpu->pid)
        cpu->spending.busy_ns += quantity_rise(cpu->busy_until_ns, now_ns);
    cpu->busy_until_ns = MAX(cpu->busy_until_ns, now_ns);
}

static bool is_ignored(const struct cpu_slices *cpu, const struct slice_rules *rules)
{
    return rules->ignored_pid && cpu->pid == rules->ignored_pid;
}

/* The longest that a task waits when it preempts another as it wakes. */
#define PREEMPTION_NS 8000

static void note_holder(struct cpu_slices *cpu, uint64_t end_ns)
{
    struct held_span *last = &cpu->held[(cpu->held_count - 1) % HELD_SPANS];
    if (cpu->held_count && last->pid == cpu->pid && last->end_ns == cpu->arrival.time_ns)
        last->end_ns = end_ns;
    else
        cpu->held[cpu->held_count++ % HELD_SPANS] =
            (struct held_span){cpu->arrival.time_ns, end_ns, cpu->task, cpu->pid};
}

static void measure_slice(const struct cpu_slices *cpu, const struct record *record,
                          const struct slice_rules *rules, uint64_t own_ns, struct slice *slice)
{
    uint64_t length_ns = record->time_ns - cpu->arrival.time_ns;
    slice->arrival = cpu->arrival;
    bool has_snapshot = record->kind == RECORD_SWITCH && record->flags & RECORD_HAS_THREAD;
    /*
     * When the agent preempts a task to close a window, the slice is only cut short. If the agent had to
     * wait, it has taken the place of another task in a switch that would have come anyway.
     */
    slice->ends_in_switch =
        has_snapshot && !(rules->ignored_pid && record->cpu.next_pid == rules->ignored_pid &&
                          record->thread.state == THREAD_QUEUED && record->cpu.waited_ns < PREEMPTION_NS);
    slice->stolen_ns = MIN(quantity_rise(cpu->steal_ns, record->cpu.steal_ns), length_ns);
    /*
     * A sample is compared with run times, so it takes that where it can. The scheduler starts to charge a
     * task that preempts another at its wakeup, which is microseconds before the switch.
     */
    uint64_t excluded_ns = rules->excludes_steal ? slice->stolen_ns : 0;
    slice->gross_ns = has_snapshot && cpu->arrival.run_ns
                          ? quantity_rise(cpu->arrival.run_ns, record->thread.usage.run_ns)
                          : length_ns - excluded_ns;
    uint64_t ran_ns = quantity_rise(slice->stolen_ns - excluded_ns, slice->gross_ns);
    slice->net_ns = MAX(quantity_rise(own_ns, ran_ns), ran_ns / 16 + 1);
    slice->unsure_ns = rules->dispatch_ns;
    slice->counted_ns = quantity_rise(record->cpu.probe_ns, length_ns);
    slice->counter_count = MIN(cpu->counter_count, record->cpu.counter_count);
    for (uint32_t i = 0; i < slice->counter_count; i++) {
        uint64_t before = cpu->counters[i], now = record->counters[i];
        slice->counts[i] = is_value(now) && now >= before ? now - before : UNMEASURED;
    }
}

uint64_t slices_advance(struct cpu_slices *cpu, const struct record *record, const struct slice_rules *rules,
                        struct slice *slice)
{
    int32_t records = cpu->is_known ? (int32_t)(record->cpu.sequence - cpu->sequence) : 1;
    if (records <= 0 || record->time_ns < cpu->arrival.time_ns)
        return 0;
    uint64_t most_ns = PROBE_NS_MAX + PROBE_NS_MAX_PER_COUNTER * cpu->counter_count;
    uint64_t own_ns = MIN(record->cpu.probe_ns, most_ns) + rules->dispatch_ns + 1;
    slice->follows_loss = records > 1;
    slice->is_whole = cpu->is_known && records == 1 && record->task == cpu->task;
    slice->unfinished_task = cpu->is_known && !slice->is_whole ? cpu->task : 0;
    if (slice->is_whole)
        measure_slice(cpu, record, rules, own_ns, slice);
    if (slice->is_whole && !is_ignored(cpu, rules))
        note_holder(cpu, record->time_ns);
    /* The cuts that the agent asks for do not grow with the guest's switches. */
    if (cpu->is_known && !cpu->was_cut && !is_ignored(cpu, rules))
        cpu->spending.cost_ns += (own_ns + rules->handling_ns) * (uint64_t)records;
    add_busy_time(cpu, record->time_ns);

    cpu->is_known = true;
    cpu->was_cut = record->kind == RECORD_CUT;
    cpu->task = record->cpu.next_task;
    cpu->pid = record->cpu.next_pid;
    cpu->arrival = (struct arrival){record->time_ns, record->cpu.waited_ns, record->cpu.away_ns,
                                    record->cpu.next_run_ns, record->flags & RECORD_NEXT_WAS_IN_IO};
    cpu->steal_ns = record->cpu.steal_ns;
    cpu->sequence = record->cpu.sequence;
    cpu->counter_count = record->cpu.counter_count;
    for (uint32_t i = 0; i < cpu->counter_count; i++)
        cpu->counters[i] = record->counters[i];
    return own_ns * (uint64_t)records;
}

bool slices_undo_cut(struct cpu_slices *cpu, const struct record *cut)
{
    bool is_next = cpu->is_known && cut->cpu.sequence == cpu->sequence + 1 && cut->task == cpu->task;
    cpu->sequence += is_next;
    return is_next;
}

struct spending slices_take_spending(struct cpu_slices *cpu, uint64_t now_ns)
{
    add_busy_time(cpu, now_ns);
    struct spending spending = cpu->spending;
    cpu->spending = (struct spending){0};
    return spending;
}

size_t slices_find_holders(const struct cpu_slices *cpu, const struct slice_rules *rules, uint64_t from_ns,
                           uint64_t to_ns, struct held_span spans[HELD_SPANS + 1])
{
    size_t count = 0;
    if (cpu->is_known && !is_ignored(cpu, rules) && to_ns > MAX(cpu->arrival.time_ns, from_ns))
        spans[count++] = (struct held_span){MAX(cpu->arrival.time_ns, from_ns), to_ns, cpu->task, cpu->pid};
    for (uint64_t age = 1; age <= MIN(cpu->held_count, (uint64_t)HELD_SPANS); age++) {
        const struct held_span *held = &cpu->held[(cpu->held_count - age) % HELD_SPANS];
        if (held->end_ns <= from_ns)
            break;
        if (held->start_ns < to_ns)
            spans[count++] = (struct held_span){MAX(held->start_ns, from_ns), MIN(held->end_ns, to_ns),
                                                held->task, held->pid};
    }
    return count;
}
