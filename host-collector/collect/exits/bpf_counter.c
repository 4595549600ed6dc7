#include "collect/exits/bpf_counter.h"

#include "base/scope.h"

enum {
    /* A vCPU that exits during each of them has so many exits that one more or less does not show. */
    COPY_TRIES = 8
};

_Static_assert((int)LAYOUT_BUCKETS == (int)EXIT_BUCKETS, "the program's histogram is the model's");

static bool is_readable(struct trace_field field)
{
    return field.size >= 4 && field.offset % 4 == 0 && field.offset >= 8 &&
           field.offset < LAYOUT_OFFSET_LIMIT;
}

int bpf_source_request(const struct exit_format *format, struct broker_request *request, struct error *error)
{
    if (!is_readable(format->kind) || !is_readable(format->code))
        return error_set(error, "the program cannot read this kernel's layout of kvm:kvm_exit");
    *request = (struct broker_request){REQUEST_LOAD_EXITS_PROGRAM, .index = format->kind.offset,
                                       .value = format->code.offset};
    return 0;
}

int bpf_source_init(struct bpf_source *source, struct broker *broker, const struct broker_message *reply,
                    struct error *error)
{
    source->broker = broker;
    source->memory.row_size = layout_row_size(broker_get_plan(broker)->exits_mode);
    return bpf_memory_map_vms(&source->memory, reply->fds.items[0], error);
}

void bpf_source_deinit(struct bpf_source *source)
{
    bpf_memory_deinit(&source->memory);
}

static void finish_opening(struct bpf_counter *counter, const struct error *failure)
{
    void (*opened)(void *, const struct error *) = counter->opened;
    counter->opened = NULL;
    if (opened)
        opened(counter->context, failure);
}

/* Another VM's reply may have brought some of the banks since this one was asked for. */
static void on_banks(void *context, struct broker_message *reply, const struct error *failure)
{
    struct bpf_counter *counter = context;
    struct bpf_memory *memory = &counter->source->memory;
    struct error error;
    uint64_t first = 0;
    if (reply)
        memcpy(&first, reply->data.items, sizeof first);
    while (reply && !failure && memory->banks.count - first < reply->fds.count)
        if (bpf_memory_map_bank(memory, reply->fds.items[memory->banks.count - first], &error) < 0)
            failure = &error;
    counter->is_growing = false;
    finish_opening(counter, failure);
}

/* Has the broker make room for the VM's threads, and maps the banks that are new to this process. */
static void grow(struct bpf_counter *counter)
{
    const struct broker_request request = {REQUEST_GROW_EXIT_BANKS, .index = counter->index,
                                           .value = counter->source->memory.banks.count};
    if (!counter->is_growing)
        broker_send(counter->vmm.broker, request, on_banks, counter);
    counter->is_growing = true;
}

static void on_watched(void *context, struct broker_message *reply, const struct error *failure)
{
    struct bpf_counter *counter = context;
    if (!reply) {
        finish_opening(counter, failure);
        return;
    }
    memcpy(&counter->index, reply->data.items, sizeof counter->index);
    counter->serial = counter->source->memory.vms[counter->index].serial;
    grow(counter);
}

void bpf_counter_open(struct bpf_counter *counter, struct bpf_source *source, const struct host_vmm *vmm,
                      void (*opened)(void *context, const struct error *failure), void *context)
{
    *counter = (struct bpf_counter){source, *vmm, opened, .context = context};
    broker_send(vmm->broker, host_vmm_request(vmm, REQUEST_WATCH_EXITS), on_watched, counter);
}

void bpf_counter_deinit(struct bpf_counter *counter)
{
    if (!counter->source)
        return;
    broker_forget(counter->vmm.broker, counter);
    broker_send(counter->vmm.broker, host_vmm_request(&counter->vmm, REQUEST_UNWATCH_EXITS), NULL, NULL);
    VEC_EACH(thread, &counter->threads)
        for (size_t cell = 0; cell < LAYOUT_CELLS; cell++)
            free(thread->times[cell]);
    VEC_FREE(&counter->threads);
    *counter = (struct bpf_counter){0};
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

/* The counts of a row at one moment. Its vCPU goes on while they are read. */
struct row_counts {
    uint64_t cells[LAYOUT_CELLS], details[LAYOUT_DETAILS];
};

static void copy_cells(struct row_counts *counts, const struct layout_row *row)
{
    for (size_t cell = 0; cell < LAYOUT_CELLS; cell++)
        counts->cells[cell] = BPF_MEMORY_READ(row->cells[cell].count);
}

/*
 * An exit is counted when it begins, and its access only when KVM has decoded it. The two must fall into the
 * same interval, so an exit is left for a later reading until it has its access or has ended.
 */
static void copy_with_details(struct row_counts *counts, const struct layout_detailed_row *detailed)
{
    const struct layout_row *row = &detailed->timed.counts;
    for (int tries = 0; tries < COPY_TRIES; tries++) {
        uint64_t exit_ns = BPF_MEMORY_READ(row->exit_ns), detailed_ns = BPF_MEMORY_READ(row->detailed_ns);
        uint64_t *pending = &counts->cells[BPF_MEMORY_READ(row->exit_cell) % LAYOUT_CELLS];
        for (size_t i = 0; i < LAYOUT_DETAILS; i++)
            counts->details[i] = BPF_MEMORY_READ(detailed->details[i].count);
        copy_cells(counts, row);
        if (exit_ns && detailed_ns != exit_ns && *pending)
            --*pending;
        if (exit_ns == BPF_MEMORY_READ(row->exit_ns) && detailed_ns == BPF_MEMORY_READ(row->detailed_ns))
            return;
    }
}

static void read_row(struct bpf_thread *thread, const struct layout_row *row, const struct row_counts *counts,
                     struct exit_tally *tally)
{
    size_t thread_index = exit_tally_thread(tally, row->tid);
    for (size_t cell = 0; cell < LAYOUT_CELLS; cell++) {
        uint64_t count = MAX(counts->cells[cell], thread->counts[cell]);
        uint64_t key = BPF_MEMORY_READ(row->cells[cell].key);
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
                         const struct row_counts *counts, struct exit_tally *tally)
{
    static const enum row_kind kinds[] = {[LAYOUT_MSR] = ROW_MSR,
                                          [LAYOUT_PORT] = ROW_PORT,
                                          [LAYOUT_MMIO] = ROW_MMIO,
                                          [LAYOUT_SYSTEM_REGISTER] = ROW_SYSTEM_REGISTER};
    for (size_t i = 0; i < LAYOUT_DETAILS; i++) {
        const struct layout_detail *detail = &row->details[i];
        uint64_t count = counts->details[i], key = row->timed.counts.cells[detail->cell % LAYOUT_CELLS].key;
        if (count == thread->detail_counts[i] || !key || !detail->kind || detail->kind >= ARRAY_COUNT(kinds))
            continue;
        uint64_t rise =
            quantity_rise(MAX(thread->detail_counts[i], BPF_MEMORY_READ(detail->first_count)), count);
        exit_tally_detail(tally, exit_tally_reason(tally, key - 1),
                          &(struct list_row){kinds[detail->kind], detail->address, .amount = rise});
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
        grow(counter);
    if (has_grown)
        find_new_rows(counter);
    exit_tally_lose(tally, lost - counter->lost);
    counter->lost = lost;
    VEC_EACH(thread, &counter->threads) {
        const struct layout_row *row = bpf_memory_row(memory, thread->row);
        struct row_counts counts;
        if (memory->row_size == sizeof(struct layout_detailed_row)) {
            copy_with_details(&counts, (const struct layout_detailed_row *)row);
            read_details(thread, (const struct layout_detailed_row *)row, &counts, tally);
        } else {
            copy_cells(&counts, row);
        }
        read_row(thread, row, &counts, tally);
    }
    return counter->threads.count >= rows;
}
