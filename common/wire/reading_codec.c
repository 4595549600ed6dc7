#include "base/text.h"
#include "count.pb-c.h"
#include "wire/count_codec.h"
#include "wire/list_codec.h"

static Vmperf__Reading__Counter **encode_counters(struct wire_arena *arena, const reading_vec *readings)
{
    Vmperf__Reading__Counter **items =
        wire_allocate_messages(arena, &vmperf__reading__counter__descriptor, readings->count);
    for (size_t i = 0; i < readings->count; i++) {
        const struct reading *reading = &readings->items[i];
        items[i]->status = (Vmperf__EventStatus)reading->status;
        items[i]->raw = reading->raw;
        items[i]->enabled_ns = reading->enabled_ns;
        items[i]->running_ns = reading->running_ns;
        items[i]->scaled = reading->scaled;
        items[i]->unscheduled_ns = reading->unscheduled_ns;
    }
    return items;
}

static Vmperf__Reading__Figure **encode_figures(struct wire_arena *arena, enum figure_source source,
                                                const void *reading, size_t *count)
{
    enum figure_id measured[FIGURE_COUNT];
    for (enum figure_id id = 0; id < FIGURE_COUNT; id++)
        if (figure_is_named(id, source) && *figure_in_reading(id, reading) != UNMEASURED)
            measured[(*count)++] = id;
    Vmperf__Reading__Figure **items =
        wire_allocate_messages(arena, &vmperf__reading__figure__descriptor, *count);
    for (size_t i = 0; i < *count; i++) {
        items[i]->name = (char *)figure_fields[measured[i]].name;
        items[i]->value = *figure_in_reading(measured[i], reading);
    }
    return items;
}

static Vmperf__Reading__Process **encode_rows(struct wire_arena *arena, const process_reading_vec *rows,
                                              size_t *count)
{
    Vmperf__Reading__Process **items =
        wire_allocate_messages(arena, &vmperf__reading__process__descriptor, rows->count);
    VEC_EACH(row, rows) {
        Vmperf__Reading__Process *item = items[(*count)++];
        item->pid = row->pid;
        item->tid = row->tid;
        item->start_ticks = row->start_ticks;
        item->name = wire_text(row->name);
        item->n_events = row->events.count;
        item->events = encode_counters(arena, &row->events);
    }
    return items;
}

static void encode_target(struct wire_arena *arena, const struct target_reading *target,
                          Vmperf__Reading__Target *message)
{
    message->selector = target->selector;
    message->name = wire_text(target->name);
    message->generation = target->generation;
    message->processes = target->processes;
    message->threads = target->threads;
    message->peak_processes = target->peak_processes;
    message->peak_threads = target->peak_threads;
    message->matched = target->matched;
    message->watched_ns = target->watched_ns;
    message->cpu_measured = target->cpu_ns != UNMEASURED;
    message->cpu_ns = message->cpu_measured ? target->cpu_ns : 0;
    message->incomplete = (Vmperf__Reading__Target__Incomplete)target->incomplete;
    message->incomplete_count = target->incomplete_count;
    message->note = wire_text(target->note);
    message->figures = encode_figures(arena, SOURCE_TARGET, target, &message->n_figures);
    message->n_events = target->events.count;
    message->events = encode_counters(arena, &target->events);
    message->by_process = encode_rows(arena, &target->by_process, &message->n_by_process);
    message->by_thread = encode_rows(arena, &target->by_thread, &message->n_by_thread);
    message->method = (Vmperf__Reading__Target__Method)target->method;
    message->method_reason = wire_text(target->method_reason);
    lists_encode(arena, target, message);
}

void count_encode_reading(const struct guest_reading *reading, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__Reading message = VMPERF__READING__INIT;
    message.time_ns = reading->time_ns;
    message.figures = encode_figures(&arena, SOURCE_GUEST, reading, &message.n_figures);
    guest_lists_encode(&arena, reading, &message);
    message.targets =
        wire_allocate_messages(&arena, &vmperf__reading__target__descriptor, reading->targets.count);
    VEC_EACH(target, &reading->targets)
        encode_target(&arena, target, message.targets[message.n_targets++]);
    wire_pack(&message.base, bytes);
}

struct reading_decoder {
    const struct watch *watch;
    struct guest_reading *reading;
    size_t processes;
    struct error *error;
};

/* `bits` is several quantities joined with |. */
static int check_quantities(struct reading_decoder *decoder, uint64_t bits)
{
    return bits > QUANTITY_MAX ? error_set(decoder->error, "a reading has a number over 2^63") : 0;
}

static int decode_counters(struct reading_decoder *decoder, Vmperf__Reading__Counter *const *items,
                           size_t count, reading_vec *readings)
{
    if (count != decoder->watch->events.count)
        return error_set(decoder->error, "a reading has %zu events, not %zu", count,
                         decoder->watch->events.count);
    VEC_RESERVE(readings, count);
    for (size_t i = 0; i < count; i++) {
        const Vmperf__Reading__Counter *item = items[i];
        if (check_quantities(decoder, item->raw | item->enabled_ns | item->running_ns | item->scaled |
                                          item->unscheduled_ns))
            return -1;
        *VEC_ADD(readings) = (struct reading){
            .status = event_status_of_reading((uint32_t)item->status),
            .raw = item->raw,
            .enabled_ns = item->enabled_ns,
            .running_ns = item->running_ns,
            .scaled = item->scaled,
            .unscheduled_ns = item->unscheduled_ns,
        };
    }
    return 0;
}

static int decode_figures(struct reading_decoder *decoder, Vmperf__Reading__Figure *const *items,
                          size_t count, enum figure_source source, void *reading)
{
    figures_clear_named(source, reading);
    for (size_t i = 0; i < count; i++) {
        if (check_quantities(decoder, items[i]->value) < 0)
            return -1;
        for (enum figure_id id = 0; id < FIGURE_COUNT; id++)
            if (figure_is_named(id, source) && text_equal(figure_fields[id].name, items[i]->name))
                *figure_in_reading(id, reading) = items[i]->value;
    }
    return 0;
}

static int decode_rows(struct reading_decoder *decoder, Vmperf__Reading__Process *const *items, size_t count,
                       bool of_threads, process_reading_vec *rows)
{
    bool wanted = of_threads ? decoder->watch->per_thread : decoder->watch->per_process;
    decoder->processes += count;
    if ((count > 0 && !wanted) || decoder->processes > READING_PROCESSES_MAX ||
        decoder->processes * decoder->watch->events.count > READING_PROCESS_EVENTS_MAX)
        return error_set(decoder->error, "a reading has too many processes");
    for (size_t i = 0; i < count; i++) {
        const Vmperf__Reading__Process *item = items[i];
        if (item->pid == 0 || (of_threads && item->tid == 0))
            return error_set(decoder->error, "a reading has a process with no pid");
        struct process_reading *row = VEC_ADD(rows);
        row->pid = item->pid;
        row->tid = of_threads ? item->tid : 0;
        row->start_ticks = item->start_ticks;
        wire_clean_text(row->name, sizeof row->name, item->name);
        if (check_quantities(decoder, item->start_ticks) < 0 ||
            decode_counters(decoder, item->events, item->n_events, &row->events) < 0)
            return -1;
    }
    return 0;
}

static bool name_is_taken(const struct reading_decoder *decoder, const struct target_reading *target)
{
    VEC_EACH(selector, &decoder->watch->selectors)
        if (text_equal(selector->name, target->name))
            return true;
    VEC_EACH(other, &decoder->reading->targets)
        if (other != target && text_equal(other->name, target->name))
            return true;
    return false;
}

/* Any user of the guest can choose these names, so a clash is resolved here and is not the agent's fault. */
static void name_top_target(const struct reading_decoder *decoder, ProtobufCBinaryData given,
                            struct target_reading *target)
{
    char name[PROCESS_NAME_SIZE * 2];
    wire_clean_text(name, sizeof name, given);
    if (!name[0])
        TEXT_COPY(name, "(no name)");
    TEXT_COPY(target->name, name);
    if (name_is_taken(decoder, target))
        TEXT_FORMAT(target->name, "%s (top)", name);
    for (unsigned number = 2; name_is_taken(decoder, target); number++)
        TEXT_FORMAT(target->name, "%s (top %u)", name, number);
    if (!text_equal(target->name, name))
        TEXT_COPY(target->argument, name);
}

static void name_target(const struct selector *selector, struct target_reading *target)
{
    TEXT_COPY(target->name, selector->name);
    if (selector->kind == TARGET_COMMAND || text_equal(selector->argument, selector->name))
        return;
    if (!TEXT_CLEAN(target->argument, selector->argument) ||
        !text_equal(target->argument, selector->argument))
        TEXT_COPY(target->argument, "-");
}

static enum incomplete decode_incomplete(uint32_t cause)
{
    bool agents = cause == INCOMPLETE_NONE || (cause >= INCOMPLETE_ATTACH_RACE && cause < INCOMPLETE_COUNT);
    return agents ? (enum incomplete)cause : INCOMPLETE_OTHER;
}

static int decode_target(struct reading_decoder *decoder, const Vmperf__Reading__Target *message)
{
    if (message->selector >= decoder->watch->selectors.count)
        return error_set(decoder->error, "a reading has a target that was not asked for");
    const struct selector *selector = &decoder->watch->selectors.items[message->selector];
    size_t siblings = 0;
    VEC_EACH(other, &decoder->reading->targets)
        siblings += other->selector == message->selector;
    if (siblings >= selector_target_count(selector))
        return error_set(decoder->error, "a reading has too many targets");
    if (check_quantities(decoder, message->watched_ns | message->cpu_ns | message->incomplete_count) < 0)
        return -1;

    struct target_reading *target = VEC_ADD(&decoder->reading->targets);
    target->selector = message->selector;
    target->kind = selector->kind;
    if (selector->kind == TARGET_TOP)
        name_top_target(decoder, message->name, target);
    else
        name_target(selector, target);
    target->generation = message->generation;
    target->processes = message->processes;
    target->threads = message->threads;
    target->peak_processes = message->peak_processes;
    target->peak_threads = message->peak_threads;
    target->matched = message->matched;
    target->watched_ns = message->watched_ns;
    target->cpu_ns = message->cpu_measured ? message->cpu_ns : UNMEASURED;
    target->incomplete = decode_incomplete((uint32_t)message->incomplete);
    target->incomplete_count = message->incomplete_count;
    wire_clean_text(target->note, sizeof target->note, message->note);
    if (decode_figures(decoder, message->figures, message->n_figures, SOURCE_TARGET, target) < 0 ||
        decode_counters(decoder, message->events, message->n_events, &target->events) < 0)
        return -1;
    target->method = (uint32_t)message->method < COUNTING_METHOD_COUNT ? (enum counting_method)message->method
                                                                       : COUNTING_UNKNOWN;
    wire_clean_text(target->method_reason, sizeof target->method_reason, message->method_reason);
    lists_decode(message, target);
    if (decode_rows(decoder, message->by_process, message->n_by_process, false, &target->by_process) < 0)
        return -1;
    return decode_rows(decoder, message->by_thread, message->n_by_thread, true, &target->by_thread);
}

static int decode_reading(struct reading_decoder *decoder, const Vmperf__Reading *message)
{
    for (size_t i = 0; i < message->n_targets; i++)
        if (decode_target(decoder, message->targets[i]) < 0)
            return -1;
    size_t missing = 0;
    VEC_EACH(selector, &decoder->watch->selectors)
        missing += selector->kind != TARGET_TOP;
    VEC_EACH(target, &decoder->reading->targets)
        missing -= target->kind != TARGET_TOP;
    if (missing)
        return error_set(decoder->error, "a reading leaves out a target");
    guest_lists_decode(message, decoder->reading);
    decoder->reading->time_ns = message->time_ns;
    decoder->reading->per_process = decoder->watch->per_process;
    VEC_RESERVE(&decoder->reading->events, decoder->watch->events.count);
    VEC_EACH(event, &decoder->watch->events)
        VEC_PUSH(&decoder->reading->events, *event);
    if (decode_figures(decoder, message->figures, message->n_figures, SOURCE_GUEST, decoder->reading) < 0)
        return -1;
    return check_quantities(decoder, message->time_ns);
}

int count_decode_reading(struct wire_bytes bytes, const struct watch *watch, struct guest_reading *reading,
                         struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__Reading *message = wire_unpack(&arena, &vmperf__reading__descriptor, bytes, error);
    struct reading_decoder decoder = {.watch = watch, .reading = reading, .error = error};
    if (message && decode_reading(&decoder, message) == 0)
        return 0;
    guest_reading_deinit(reading);
    return -1;
}
