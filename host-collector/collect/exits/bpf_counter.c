#include "collect/exits/bpf_counter.h"

#include "base/scope.h"

_Static_assert((int)LAYOUT_BUCKETS == (int)EXIT_BUCKETS, "the program's histogram is the model's");
_Static_assert((int)LAYOUT_BANKS <= (int)BROKER_FDS_MAX, "one reply holds every bank");

static bool is_readable(struct trace_field field)
{
    return field.size >= 4 && field.offset % 4 == 0 && field.offset >= 8 &&
           field.offset < LAYOUT_OFFSET_LIMIT;
}

int bpf_source_load(struct bpf_source *source, struct broker *broker, const struct exit_format *format,
                    struct error *error)
{
    if (!is_readable(format->kind) || !is_readable(format->code))
        return error_set(error, "the program cannot read this kernel's layout of kvm:kvm_exit");
    source->broker = broker;
    source->memory.row_size = layout_row_size(broker_get_plan(broker)->exits_mode);
    const struct broker_request request = {REQUEST_LOAD_EXITS_PROGRAM, .index = format->kind.offset,
                                           .value = format->code.offset};
    AUTO_CLOSE int vms = broker_open(broker, request, error);
    return vms < 0 ? -1 : bpf_memory_map_vms(&source->memory, vms, error);
}

void bpf_source_deinit(struct bpf_source *source)
{
    bpf_memory_deinit(&source->memory);
}

/* Has the broker make room for the VM's threads, and maps the banks that are new to this process. */
static int grow(const struct bpf_counter *counter, struct error *error)
{
    struct bpf_source *source = counter->source;
    const struct broker_request request = {REQUEST_GROW_EXIT_BANKS, .index = counter->index,
                                           .value = source->memory.banks.count};
    struct broker_message reply = {0};
    int result = broker_call(source->broker, request, &reply, error);
    for (size_t i = 0; i < reply.fds.count && result == 0; i++)
        result = bpf_memory_map_bank(&source->memory, reply.fds.items[i], error);
    broker_message_deinit(&reply);
    return result;
}

int bpf_counter_init(struct bpf_counter *counter, struct bpf_source *source, const struct host_vmm *vmm,
                     struct error *error)
{
    *counter = (struct bpf_counter){0};
    struct broker_message reply = {0};
    if (broker_call(source->broker, host_vmm_request(vmm, REQUEST_WATCH_EXITS, 0), &reply, error) < 0)
        return -1;
    memcpy(&counter->index, reply.data.items, sizeof counter->index);
    broker_message_deinit(&reply);
    counter->source = source;
    counter->serial = source->memory.vms[counter->index].serial;
    return grow(counter, error);
}

void bpf_counter_deinit(struct bpf_counter *counter)
{
    if (counter->source)
        broker_call(counter->source->broker,
                    (struct broker_request){REQUEST_UNWATCH_EXITS, .index = counter->index}, NULL, NULL);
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

static void read_details(struct bpf_thread *thread, const struct layout_detailed_row *row,
                         struct exit_tally *tally)
{
    static const enum share_kind kinds[] = {[LAYOUT_MSR] = SHARE_MSR,
                                            [LAYOUT_PORT] = SHARE_PORT,
                                            [LAYOUT_MMIO] = SHARE_MMIO,
                                            [LAYOUT_SYSTEM_REGISTER] = SHARE_SYSTEM_REGISTER};
    for (size_t i = 0; i < LAYOUT_DETAILS; i++) {
        const struct layout_detail *detail = &row->details[i];
        uint64_t count = BPF_MEMORY_READ(detail->count),
                 key = row->timed.counts.cells[detail->cell % LAYOUT_CELLS].key;
        if (count == thread->detail_counts[i] || !key || !detail->kind || detail->kind >= ARRAY_COUNT(kinds))
            continue;
        exit_tally_detail(
            tally, exit_tally_reason(tally, key - 1),
            &(struct share){kinds[detail->kind], detail->address, "", count - thread->detail_counts[i]});
        thread->detail_counts[i] = count;
    }
}

bool bpf_counter_read(struct bpf_counter *counter, struct exit_tally *tally)
{
    const struct bpf_memory *memory = &counter->source->memory;
    uint64_t lost = BPF_MEMORY_READ(memory->vms[counter->index].lost);
    uint64_t rows = BPF_MEMORY_READ(memory->vms[counter->index].rows);
    bool has_grown = rows > counter->threads.count;

    if (has_grown || lost > counter->lost)
        grow(counter, NULL);
    if (has_grown)
        find_new_rows(counter);
    exit_tally_lose(tally, lost - counter->lost);
    counter->lost = lost;
    VEC_EACH(thread, &counter->threads) {
        const struct layout_row *row = bpf_memory_row(memory, thread->row);
        /* The details first, so that they never exceed their reason's count. */
        if (memory->row_size == sizeof(struct layout_detailed_row))
            read_details(thread, (const struct layout_detailed_row *)row, tally);
        read_row(thread, row, tally);
    }
    return counter->threads.count >= rows;
}
