#include "wire/profile_codec.h"

#include <errno.h>

#include "base/clock.h"
#include "base/text.h"
#include "profile.pb-c.h"
#include "wire/count_codec.h"

void profile_encode_start(const struct watch *watch, const struct profile_options *options, byte_vec *bytes)
{
    byte_vec encoded = {0};
    count_encode_watch(watch, &encoded);
    Vmperf__ProfileStart message = VMPERF__PROFILE_START__INIT;
    message.watch = (ProtobufCBinaryData){encoded.count, encoded.items};
    message.frequency = options->frequency;
    message.call_graph = (Vmperf__ProfileStart__CallGraph)options->call_graph;
    message.stack_size = options->stack_size;
    message.off_cpu = options->off_cpu;
    message.per_thread = options->per_thread;
    message.addresses = options->addresses;
    message.inlined = options->inlined;
    wire_pack(&message.base, bytes);
    VEC_FREE(&encoded);
}

int profile_decode_start(struct wire_bytes bytes, struct watch *watch, struct profile_options *options,
                         struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__ProfileStart *message =
        wire_unpack(&arena, &vmperf__profile_start__descriptor, bytes, error);
    if (!message)
        return -1;
    if (!message->frequency)
        return error_set(error, "a profile has no frequency");
    if ((uint32_t)message->call_graph > CALL_GRAPH_DWARF)
        return error_errno(error, ENOTSUP, "this agent does not know that kind of call graph");
    uint32_t stack_size = message->stack_size ? message->stack_size : PROFILE_STACK_SIZE_DEFAULT;
    *options = (struct profile_options){
        .frequency = message->frequency,
        .call_graph = (enum call_graph)message->call_graph,
        .stack_size =
            MIN(MAX(stack_size, (uint32_t)PROFILE_STACK_SIZE_MIN), (uint32_t)PROFILE_STACK_SIZE_MAX) & ~7U,
        .off_cpu = message->off_cpu,
        .per_thread = message->per_thread,
        .addresses = message->addresses,
        .inlined = message->inlined,
    };
    return count_decode_watch((struct wire_bytes){message->watch.data, message->watch.len}, watch, error);
}

void profile_encode_started(const struct profile_setup *setup, byte_vec *bytes)
{
    Vmperf__ProfileStarted message = VMPERF__PROFILE_STARTED__INIT;
    message.event = wire_text(setup->event);
    message.frequency = setup->frequency;
    message.period_ns = setup->period_ns;
    message.period = setup->period;
    message.stack_size = setup->stack_size;
    message.off_cpu = setup->off_cpu;
    wire_pack(&message.base, bytes);
}

int profile_decode_started(struct wire_bytes bytes, struct profile_setup *setup, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__ProfileStarted *message =
        wire_unpack(&arena, &vmperf__profile_started__descriptor, bytes, error);
    if (!message)
        return -1;
    wire_clean_text(setup->event, sizeof setup->event, message->event);
    setup->frequency = message->frequency;
    setup->period_ns = message->period_ns;
    setup->period = MIN(message->period, QUANTITY_MAX);
    setup->stack_size = message->stack_size;
    setup->off_cpu = message->off_cpu;
    if (!setup->event[0] || !setup->frequency || setup->frequency > PROFILE_FREQUENCY_MAX ||
        setup->period_ns > (setup->off_cpu ? 0 : NS_PER_SECOND))
        return error_set(error, "a profile's event or frequency is invalid");
    return 0;
}

void profile_encode_fetch(bool stop, byte_vec *bytes)
{
    Vmperf__ProfileFetch message = VMPERF__PROFILE_FETCH__INIT;
    message.stop = stop;
    wire_pack(&message.base, bytes);
}

int profile_decode_fetch(struct wire_bytes bytes, bool *stop, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__ProfileFetch *message =
        wire_unpack(&arena, &vmperf__profile_fetch__descriptor, bytes, error);
    if (!message)
        return -1;
    *stop = message->stop;
    return 0;
}

static void encode_names(struct wire_arena *arena, const struct profile_page *page,
                         Vmperf__ProfilePage *message)
{
    message->names =
        wire_allocate_messages(arena, &vmperf__profile_page__name__descriptor, page->names.count);
    VEC_EACH(entry, &page->names) {
        Vmperf__ProfilePage__Name *name = message->names[message->n_names++];
        name->kind = (Vmperf__ProfilePage__Name__Kind)entry->name.kind;
        name->text = wire_text(entry->name.text);
        name->file = entry->name.file;
        name->replaces = entry->replaces;
        name->function = entry->name.function;
        name->address = entry->name.address;
        const struct file_identity *identity = entry->name.identity;
        if (!identity)
            continue;
        name->build_id = (ProtobufCBinaryData){identity->build_id.size, (uint8_t *)identity->build_id.bytes};
        name->code_offset = identity->code.offset;
        name->code_address = identity->code.address;
        name->code_size = identity->code.size;
    }
}

static void encode_tree(struct wire_arena *arena, const struct profile_page *page,
                        Vmperf__ProfilePage *message)
{
    message->parent_distances = wire_allocate(arena, page->nodes.count, sizeof(uint32_t));
    message->node_names = wire_allocate(arena, page->nodes.count, sizeof(uint32_t));
    VEC_EACH(node, &page->nodes) {
        message->parent_distances[message->n_parent_distances++] = node->parent_distance;
        message->node_names[message->n_node_names++] = node->name;
    }
    message->sampled_nodes = wire_allocate(arena, page->counts.count, sizeof(uint32_t));
    message->samples = wire_allocate(arena, page->counts.count, sizeof(uint64_t));
    message->weights = wire_allocate(arena, page->counts.count, sizeof(uint64_t));
    VEC_EACH(count, &page->counts) {
        message->sampled_nodes[message->n_sampled_nodes++] = count->node;
        message->samples[message->n_samples++] = count->samples;
        if (page->weighted)
            message->weights[message->n_weights++] = count->weight;
    }
}

void profile_encode_page(const struct profile_page *page, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__ProfilePage message = VMPERF__PROFILE_PAGE__INIT;
    encode_names(&arena, page, &message);
    encode_tree(&arena, page, &message);
    message.lost = page->flaws.lost;
    message.throttled = page->flaws.throttled;
    message.too_deep = page->flaws.too_deep;
    message.abridged = page->flaws.abridged;
    message.past_copy = page->flaws.past_copy;
    message.other_stack = page->flaws.other_stack;
    message.unfollowed = page->flaws.unfollowed;
    message.sleeps = page->sleeps.count;
    message.sampled_sleeps = page->sleeps.sampled;
    message.estimated_ns = page->sleeps.estimated_ns;
    message.cpu_wait_ns = page->sleeps.cpu_wait_ns;
    message.matched = wire_allocate(&arena, page->matched.count, sizeof *message.matched);
    VEC_EACH(selector, &page->matched)
        message.matched[message.n_matched++] = (uint32_t)*selector;
    message.denied = wire_allocate(&arena, page->denied.count, sizeof *message.denied);
    VEC_EACH(selector, &page->denied)
        message.denied[message.n_denied++] = (uint32_t)*selector;
    message.notes = wire_allocate(&arena, page->notes.count, sizeof *message.notes);
    VEC_EACH(note, &page->notes)
        message.notes[message.n_notes++] = wire_text(note->text);
    message.more = page->more;
    wire_pack(&message.base, bytes);
}

static const struct file_identity *decode_identity(struct wire_arena *arena,
                                                   const Vmperf__ProfilePage__Name *message)
{
    struct file_identity *identity = wire_allocate(arena, 1, sizeof *identity);
    identity->code = (struct elf_segment){message->code_offset, message->code_address, message->code_size};
    if (message->build_id.len && message->build_id.len <= BUILD_ID_MAX) {
        identity->build_id.size = (uint8_t)message->build_id.len;
        memcpy(identity->build_id.bytes, message->build_id.data, message->build_id.len);
    }
    return identity;
}

static void decode_name(struct wire_arena *arena, const Vmperf__ProfilePage__Name *message,
                        struct page_name *entry)
{
    char text[FRAME_TEXT_SIZE];
    wire_clean_text(text, sizeof text, message->text);
    if (!text[0] && !message->function)
        TEXT_COPY(text, "[unknown]");
    size_t size = strlen(text) + 1;
    entry->name.text = memcpy(wire_allocate(arena, size, 1), text, size);
    entry->name.kind = (uint32_t)message->kind <= FRAME_THREAD ? (enum frame_kind)message->kind : FRAME_USER;
    entry->name.file = message->file;
    entry->name.function = message->function;
    entry->name.address = message->function ? message->address : 0;
    if (entry->name.kind == FRAME_FILE && message->code_size)
        entry->name.identity = decode_identity(arena, message);
    entry->replaces = message->replaces;
}

static void decode_tree(const Vmperf__ProfilePage *message, struct profile_page *page)
{
    for (size_t i = 0; i < message->n_node_names; i++)
        *VEC_ADD(&page->nodes) = (struct page_node){message->parent_distances[i], message->node_names[i]};
    page->weighted = message->n_weights > 0;
    for (size_t i = 0; i < message->n_samples; i++)
        *VEC_ADD(&page->counts) = (struct page_count){message->sampled_nodes[i], message->samples[i],
                                                      page->weighted ? message->weights[i] : 0};
}

static void decode_selectors(const uint32_t *numbers, size_t count, int_vec *selectors)
{
    for (size_t i = 0; i < count; i++)
        if (numbers[i] < WATCH_TARGETS_MAX)
            VEC_PUSH(selectors, (int)numbers[i]);
}

int profile_decode_page(struct wire_arena *arena, struct wire_bytes bytes, struct profile_page *page,
                        struct error *error)
{
    const Vmperf__ProfilePage *message = wire_unpack(arena, &vmperf__profile_page__descriptor, bytes, error);
    if (!message)
        return -1;
    if (message->n_parent_distances != message->n_node_names ||
        message->n_sampled_nodes != message->n_samples ||
        (message->n_weights && message->n_weights != message->n_samples))
        return error_set(error, "a profile's lists differ in length");
    for (size_t i = 0; i < message->n_names; i++)
        decode_name(arena, message->names[i], VEC_ADD(&page->names));
    decode_tree(message, page);
    page->flaws =
        (struct profile_flaws){MIN(message->lost, QUANTITY_MAX),      MIN(message->throttled, QUANTITY_MAX),
                               MIN(message->too_deep, QUANTITY_MAX),  MIN(message->abridged, QUANTITY_MAX),
                               MIN(message->past_copy, QUANTITY_MAX), MIN(message->other_stack, QUANTITY_MAX),
                               MIN(message->unfollowed, QUANTITY_MAX)};
    page->sleeps = (struct profile_sleeps){
        MIN(message->sleeps, QUANTITY_MAX), MIN(message->sampled_sleeps, QUANTITY_MAX),
        MIN(message->estimated_ns, QUANTITY_MAX), MIN(message->cpu_wait_ns, QUANTITY_MAX)};
    decode_selectors(message->matched, message->n_matched, &page->matched);
    decode_selectors(message->denied, message->n_denied, &page->denied);
    for (size_t i = 0; i < MIN(message->n_notes, (size_t)PROFILE_NOTES_MAX); i++)
        wire_clean_text(VEC_ADD(&page->notes)->text, PROFILE_NOTE_SIZE, message->notes[i]);
    page->more = message->more;
    return 0;
}
