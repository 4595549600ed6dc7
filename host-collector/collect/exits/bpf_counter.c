#include "collect/exits/bpf_counter.h"

_Static_assert((int)LAYOUT_BUCKETS == (int)EXIT_BUCKETS, "the program's histogram is the model's");
_Static_assert((int)LAYOUT_BANKS <= (int)BROKER_FDS_MAX, "one reply holds every bank");

void bpf_source_init(struct bpf_source *source, bool timed, struct broker_plan *plan)
{
    *source = (struct bpf_source){.memory.row_size = exits_program_row_size(timed)};
    bpf_service_init(&source->service, timed, plan);
}

void bpf_source_deinit(struct bpf_source *source)
{
    bpf_memory_deinit(&source->memory);
}

/* Maps what comes back. `index` may be NULL. */
static int ask(struct bpf_source *source, enum bpf_action action, uint32_t subject, uint32_t *index,
               struct error *error)
{
    struct bpf_request request = {action, subject, (uint32_t)source->memory.banks.count};
    struct broker_message reply = {0};
    int result =
        broker_call(source->broker, &source->service.service, &request, sizeof request, &reply, error);
    for (size_t i = 0; i < reply.fds.count && result == 0; i++)
        result = action == BPF_ACTION_LOAD ? bpf_memory_map_vms(&source->memory, reply.fds.items[i], error)
                                           : bpf_memory_map_bank(&source->memory, reply.fds.items[i], error);
    if (index && reply.data.count == sizeof *index)
        memcpy(index, reply.data.items, sizeof *index);
    broker_message_deinit(&reply);
    return result;
}

int bpf_source_load(struct bpf_source *source, struct broker *broker, struct error *error)
{
    source->broker = broker;
    return ask(source, BPF_ACTION_LOAD, 0, NULL, error);
}

int bpf_counter_init(struct bpf_counter *counter, struct bpf_source *source, uint32_t pid,
                     struct error *error)
{
    *counter = (struct bpf_counter){0};
    if (ask(source, BPF_ACTION_ADD, pid, &counter->index, error) < 0)
        return -1;
    counter->source = source;
    counter->serial = source->memory.vms[counter->index].serial;
    return 0;
}

void bpf_counter_deinit(struct bpf_counter *counter)
{
    if (counter->source)
        ask(counter->source, BPF_ACTION_REMOVE, counter->index, NULL, NULL);
    VEC_EACH(thread, &counter->threads)
        for (size_t cell = 0; cell < LAYOUT_CELLS; cell++)
            free(thread->times[cell]);
    VEC_FREE(&counter->threads);
}

static bool has_row(const struct bpf_counter *counter, size_t row)
{
    VEC_EACH(thread, &counter->threads)
        if (thread->row == row)
            return true;
    return false;
}

static void find_new_rows(struct bpf_counter *counter)
{
    const struct bpf_memory *memory = &counter->source->memory;
    for (size_t row = 0; row < bpf_memory_row_count(memory); row++)
        if (BPF_MEMORY_READ(bpf_memory_row(memory, row)->serial) == counter->serial && !has_row(counter, row))
            VEC_ADD(&counter->threads)->row = row;
}

static void read_times(struct layout_times *last, const struct layout_times *now, struct exit_reason *reason)
{
    uint64_t time_ns = BPF_MEMORY_READ(now->time_ns);
    reason->time_ns += time_ns - last->time_ns;
    last->time_ns = time_ns;
    for (size_t bucket = 0; bucket < LAYOUT_BUCKETS; bucket++) {
        uint32_t count = BPF_MEMORY_READ(now->buckets[bucket]);
        reason->histogram[bucket] += (uint32_t)(count - last->buckets[bucket]);
        last->buckets[bucket] = count;
    }
}

static void read_row(struct bpf_thread *thread, const struct layout_row *row, struct exit_tally *tally)
{
    size_t thread_index = exit_tally_thread(tally, row->tid);
    for (size_t cell = 0; cell < LAYOUT_CELLS; cell++) {
        uint64_t count = BPF_MEMORY_READ(row->cells[cell].count), key = BPF_MEMORY_READ(row->cells[cell].key);
        if (count == 0 || (key == 0 && cell != LAYOUT_SPILL_CELL))
            continue;
        size_t reason = key ? exit_tally_reason(tally, key - 1) : exit_tally_other_reasons(tally);
        exit_tally_count(tally, reason, thread_index, count - thread->counts[cell]);
        thread->counts[cell] = count;
        if (!tally->timed)
            continue;
        if (!thread->times[cell])
            thread->times[cell] = NEW(struct layout_times);
        read_times(thread->times[cell], &((const struct layout_timed_row *)row)->times[cell],
                   &tally->exits.reasons.items[reason]);
    }
}

void bpf_counter_read(struct bpf_counter *counter, struct exit_tally *tally)
{
    const struct bpf_memory *memory = &counter->source->memory;
    uint64_t lost = BPF_MEMORY_READ(memory->vms[counter->index].lost);
    bool has_grown = BPF_MEMORY_READ(memory->vms[counter->index].rows) > counter->threads.count;

    if (has_grown || lost > counter->lost)
        ask(counter->source, BPF_ACTION_REFRESH, counter->index, NULL, NULL);
    if (has_grown)
        find_new_rows(counter);
    exit_tally_lose(tally, lost - counter->lost);
    counter->lost = lost;
    VEC_EACH(thread, &counter->threads)
        read_row(thread, bpf_memory_row(memory, thread->row), tally);
}
