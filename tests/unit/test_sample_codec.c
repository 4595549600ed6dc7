#include "support/unit.h"

#include <stdio.h>

#include "analysis/merge/merge.h"
#include "base/map.h"
#include "base/scope.h"
#include "base/text.h"
#include "store/sample_sections.h"
#include "support/random.h"
#include "views/text/output.h"

enum {
    VMS = 3
};

/* A sample in which every field is random, and which owns its parts. Padding is zero, so bytes compare. */
struct made_sample {
    struct sample sample;
    struct guest_reading guests[VMS];
    struct host_reading hosts[VMS];
    struct exits exits[VMS];
};

static uint64_t any_quantity(struct random *random)
{
    uint64_t shift = 1 + random_below(random, 63);
    return random_chance(random, 0.05) ? QUANTITY_MAX : random_next(random) >> shift;
}

static uint64_t any_optional(struct random *random)
{
    return random_chance(random, 0.2) ? UNMEASURED : any_quantity(random);
}

static void any_text(struct random *random, char *text, size_t size)
{
    static const char *const samples[] = {"", "nginx", "cycles", "h\xc3\xa9\\x1b"};
    if (random_chance(random, 0.1))
        memset(text, 'x', size - 1);
    else
        text_copy(text, size, samples[random_below(random, ARRAY_COUNT(samples))]);
}

#define ANY_TEXT(array) any_text(random, array, sizeof(array))
#define SOME(most) for (uint64_t left = random_below(random, (most) + 1); left > 0; left--)

static void any_reading(struct random *random, struct reading *reading)
{
    reading->status = random_below(random, EVENT_STATUS_COUNT);
    uint64_t *fields[] = {&reading->raw, &reading->enabled_ns, &reading->running_ns, &reading->scaled,
                          &reading->unscheduled_ns};
    for (size_t i = 0; i < ARRAY_COUNT(fields); i++)
        *fields[i] = any_quantity(random);
}

static void any_readings(struct random *random, reading_vec *readings, size_t count)
{
    while (readings->count < count)
        any_reading(random, VEC_ADD(readings));
}

/* What the named sections hold is drawn from here, so that the bytes of the fixed part stay as they were
 * released. */
static struct random later = {2};

static void any_named_figures(enum figure_source source, void *reading)
{
    for (enum figure_id id = 0; id < FIGURE_COUNT; id++)
        if (figure_is_named(id, source))
            *figure_in_reading(id, reading) = any_optional(&later);
}

static void any_list(struct random *random, const struct list_type *type, struct list *list)
{
    SOME(2)
    {
        struct list_row *row = VEC_ADD(list);
        row->kind = random_below(random, ROW_KIND_COUNT);
        row->id = random_next(random);
        ANY_TEXT(row->name);
        row->amount = any_quantity(random);
        for (size_t i = 1; i < ROW_FIGURES; i++)
            row->figures[i] = type->figures[i] ? any_optional(random) : 0;
    }
}

static void any_threads(struct random *random, process_reading_vec *rows, size_t events)
{
    SOME(2)
    {
        struct process_reading *row = VEC_ADD(rows);
        row->pid = random_next(random);
        row->tid = random_next(random);
        ANY_TEXT(row->name);
        any_readings(random, &row->events, events);
    }
}

static void any_target(struct random *random, struct target_reading *target, size_t events)
{
    target->selector = random_next(random);
    ANY_TEXT(target->name);
    target->kind = random_below(random, TARGET_COMMAND + 1);
    target->generation = random_next(random);
    target->processes = (uint32_t)random_next(random);
    target->threads = (uint32_t)random_next(random);
    target->peak_processes = (uint32_t)random_next(random);
    target->peak_threads = (uint32_t)random_next(random);
    target->matched = random_chance(random, 0.5);
    target->watched_ns = any_quantity(random);
    target->cpu_ns = any_optional(random);
    target->incomplete = random_below(random, INCOMPLETE_READ_FAILED + 1);
    target->incomplete_count = random_next(random);
    ANY_TEXT(target->note);
    any_named_figures(SOURCE_TARGET, target);
    target->method = random_below(&later, COUNTING_METHOD_COUNT);
    any_text(&later, target->method_reason, sizeof target->method_reason);
    for (size_t i = 0; i < TARGET_LIST_COUNT; i++) {
        target->lists[i].is_measured =
            target_lists[i].is_fixed ? target->queued_ns != UNMEASURED : random_below(&later, 2);
        any_list(&later, &target_lists[i], &target->lists[i]);
    }
    any_text(&later, target->argument, sizeof target->argument);
    any_readings(random, &target->events, events);
    SOME(2)
    {
        struct process_reading *process = VEC_ADD(&target->by_process);
        process->pid = random_next(random);
        process->start_ticks = random_next(random);
        ANY_TEXT(process->name);
        any_readings(random, &process->events, events);
    }
}

static void any_guest(struct random *random, struct guest_reading *guest)
{
    guest->time_ns = random_next(random);
    guest->epoch = random_below(random, 2);
    guest->first = random_chance(random, 0.5);
    guest->per_process = random_chance(random, 0.5);
    SOME(3)
    {
        struct event_spec *event = VEC_ADD(&guest->events);
        ANY_TEXT(event->name);
        event->group = random_next(random);
    }
    SOME(3) any_target(random, VEC_ADD(&guest->targets), guest->events.count);
    any_named_figures(SOURCE_GUEST, guest);
    for (size_t i = 0; i < GUEST_LIST_COUNT; i++)
        if ((guest->lists[i].is_measured = random_below(&later, 2)))
            any_list(&later, &guest_lists[i], &guest->lists[i]);
    guest->per_thread = true;
    VEC_EACH(target, &guest->targets)
        any_threads(&later, &target->by_thread, guest->events.count);
}

static void any_host(struct random *random, struct host_reading *host)
{
    uint64_t *times[] = {&host->vcpu_run_ns, &host->vcpu_wait_ns, &host->vmm_run_ns, &host->throttled_ns};
    for (size_t i = 0; i < ARRAY_COUNT(times); i++)
        *times[i] = any_optional(random);
    any_named_figures(SOURCE_HOST, host);
    for (size_t i = 0; i < HOST_LIST_COUNT; i++)
        if ((host->lists[i].is_measured = random_below(&later, 2)))
            any_list(&later, &host_lists[i], &host->lists[i]);
    SOME(2)
    {
        struct host_event_reading *event = VEC_ADD(&host->events);
        ANY_TEXT(event->name);
        any_reading(random, &event->guest);
        any_reading(random, &event->host);
    }
    SOME(2)
    {
        struct vcpu_times *vcpu = VEC_ADD(&host->by_vcpu);
        vcpu->vcpu = random_next(random);
        vcpu->run_ns = any_optional(random);
        vcpu->wait_ns = any_optional(random);
    }
}

static void any_reasons(struct random *random, exit_reason_vec *reasons)
{
    SOME(3)
    {
        struct exit_reason *reason = VEC_ADD(reasons);
        ANY_TEXT(reason->name);
        reason->count = any_quantity(random);
        reason->time_ns = any_optional(random);
        if (random_chance(random, 0.3))
            continue;
        reason->histogram = memory_allocate(EXIT_BUCKETS, sizeof *reason->histogram);
        for (size_t i = 0; i < EXIT_BUCKETS; i++)
            reason->histogram[i] = random_chance(random, 0.1) ? any_quantity(random) : 0;
    }
}

static void any_exits(struct random *random, struct exits *exits)
{
    uint64_t *counts[] = {&exits->total, &exits->lost, &exits->idle, &exits->other};
    for (size_t i = 0; i < ARRAY_COUNT(counts); i++)
        *counts[i] = any_quantity(random);
    exits->attributed = random_chance(random, 0.5);
    exits->clock_error_ns = any_optional(random);
    any_reasons(random, &exits->reasons);
    VEC_EACH(reason, &exits->reasons)
        any_list(&later, &reason_list, &reason->details);
    SOME(2)
    {
        struct vcpu_exits *vcpu = VEC_ADD(&exits->by_vcpu);
        vcpu->vcpu = random_next(random);
        vcpu->count = any_quantity(random);
    }
    SOME(2)
    {
        struct target_exits *target = VEC_ADD(&exits->by_target);
        ANY_TEXT(target->name);
        any_reasons(random, &target->reasons);
    }
}

static void made_sample_init(struct made_sample *made, struct random *random)
{
    memset(made, 0, sizeof *made);
    made->sample.wall_ns = any_quantity(random);
    made->sample.elapsed_ns = any_quantity(random);
    SOME(VMS)
    {
        size_t i = made->sample.vms.count;
        struct vm_sample *vm = VEC_ADD(&made->sample.vms);
        ANY_TEXT(vm->vm.name);
        ANY_TEXT(vm->vm.id);
        ANY_TEXT(vm->vm.uuid);
        ANY_TEXT(vm->vm.exe);
        vm->vm.pid = random_below(random, 2);
        vm->vm.vcpus = random_next(random);
        vm->agent = random_below(random, AGENT_STATUS_COUNT);
        vm->vpmu.status = random_below(random, VPMU_STATUS_COUNT);
        ANY_TEXT(vm->vpmu.reason);
        vm->vpmu.checked_at_ns = random_next(random);
        any_guest(random, &made->guests[i]);
        any_host(random, &made->hosts[i]);
        any_exits(random, &made->exits[i]);
        vm->guest = random_chance(random, 0.8) ? &made->guests[i] : NULL;
        vm->host = random_chance(random, 0.8) ? &made->hosts[i] : NULL;
        vm->exits = random_chance(random, 0.8) ? &made->exits[i] : NULL;
    }
}

/* Apart from the rest, whose random numbers must stay as they are for the hash of format 1. */
static void add_states_and_aliases(struct sample *sample, struct random *random)
{
    VEC_EACH(vm, &sample->vms) {
        vm->vm.state = random_below(random, VM_STATE_COUNT);
        vm->vm.platform = random_below(random, VM_PLATFORM_COUNT);
        vm->vm.warnings = random_below(random, 1 << 24);
        vm->vm.notes = random_below(random, 1 << 24);
        for (size_t i = 0; i < VM_MACS_MAX; i++)
            vm->vm.macs[i] = random_below(random, UINT64_C(1) << 48);
        vm->vm.has_aliases = random_below(random, 4);
        SOME(vm->vm.has_aliases ? VM_ALIASES_MAX + 1 : 0)
        {
            char alias[16];
            TEXT_FORMAT(alias, "alias %u", (unsigned)random_below(random, 9));
            vm_add_alias(&vm->vm, alias);
        }
    }
}

static void add_event_traits(struct made_sample *made, struct random *random)
{
    for (size_t i = 0; i < VMS; i++) {
        VEC_EACH(event, &made->guests[i].events) {
            event->unit.scale = (double)random_below(random, 9) / 4;
            ANY_TEXT(event->unit.name);
            event->is_for_other_cpu = random_below(random, 2);
        }
        VEC_EACH(event, &made->hosts[i].events) {
            event->is_default = random_below(random, 2);
            event->pmu_miscounts = random_below(random, 2);
            event->is_unsplit = random_below(random, 2);
            any_reading(random, &event->both);
        }
    }
}

static void made_sample_deinit(struct made_sample *made)
{
    for (size_t i = 0; i < VMS; i++) {
        guest_reading_deinit(&made->guests[i]);
        VEC_FREE(&made->hosts[i].events);
        VEC_FREE(&made->hosts[i].by_vcpu);
        lists_release(made->hosts[i].lists, HOST_LIST_COUNT);
        exits_deinit(&made->exits[i]);
    }
    VEC_FREE(&made->sample.vms);
}

#define SAME(field) assert_int_equal(a->field, b->field)
#define SAME_TEXT(field) assert_string_equal(a->field, b->field)
#define SAME_BYTES(field) assert_memory_equal(&a->field, &b->field, sizeof a->field)
/* NOLINTBEGIN(bugprone-macro-parentheses): `list` is a member's name */
#define SAME_LIST(list, check)                                                                               \
    SAME(list.count);                                                                                        \
    for (size_t i = 0; i < a->list.count; i++)                                                               \
    check(&a->list.items[i], &b->list.items[i])
/* NOLINTEND(bugprone-macro-parentheses) */
#define SAME_ITEM_BYTES(left, right) assert_memory_equal(left, right, sizeof *(left))

static void same_figures(enum figure_source source, const void *a, const void *b)
{
    for (enum figure_id id = 0; id < FIGURE_COUNT; id++)
        if (figure_fields[id].source == source)
            assert_int_equal(*figure_in_reading(id, a), *figure_in_reading(id, b));
}

static size_t figures_size(enum figure_source source)
{
    size_t size = 0;
    for (enum figure_id id = 0; id < FIGURE_COUNT; id++)
        size += figure_fields[id].source == source ? sizeof(uint64_t) : 0;
    return size;
}

static void same_process(const struct process_reading *a, const struct process_reading *b)
{
    SAME(pid), SAME(tid), SAME(start_ticks), SAME_TEXT(name);
    SAME_LIST(events, SAME_ITEM_BYTES);
}

static void same_row(const struct list_row *a, const struct list_row *b)
{
    SAME(kind), SAME(id), SAME_TEXT(name), SAME_BYTES(figures);
}

static void same_lists(const struct list *a, const struct list *b, size_t count)
{
    for (; count > 0; count--, a++, b++) {
        SAME(is_measured), SAME(count);
        for (size_t i = 0; i < a->count; i++)
            same_row(&a->items[i], &b->items[i]);
    }
}

static void same_target(const struct target_reading *a, const struct target_reading *b)
{
    SAME(selector), SAME_TEXT(name), SAME(kind), SAME(generation);
    same_figures(SOURCE_TARGET, a, b);
    SAME(peak_processes), SAME(peak_threads);
    SAME(matched), SAME(watched_ns), SAME(incomplete), SAME(incomplete_count), SAME_TEXT(note);
    SAME_LIST(events, SAME_ITEM_BYTES);
    SAME_LIST(by_process, same_process);
    SAME_LIST(by_thread, same_process);
    SAME(method), SAME_TEXT(method_reason);
    SAME_TEXT(argument);
    same_lists(a->lists, b->lists, TARGET_LIST_COUNT);
}

static void same_event(const struct event_spec *a, const struct event_spec *b)
{
    SAME_TEXT(name), SAME(group), SAME_BYTES(unit.scale), SAME_TEXT(unit.name), SAME(is_for_other_cpu);
}

static void same_guest(const struct guest_reading *a, const struct guest_reading *b)
{
    SAME(time_ns), SAME(epoch), SAME(first), SAME(per_process), SAME(per_thread);
    same_figures(SOURCE_GUEST, a, b);
    same_lists(a->lists, b->lists, GUEST_LIST_COUNT);
    SAME_LIST(events, same_event);
    SAME_LIST(targets, same_target);
}

static void same_host_event(const struct host_event_reading *a, const struct host_event_reading *b)
{
    SAME_TEXT(name), SAME_BYTES(guest), SAME_BYTES(host);
    SAME(is_default), SAME(pmu_miscounts), SAME(is_unsplit);
    if (a->is_unsplit)
        SAME_BYTES(both);
}

static void same_host(const struct host_reading *a, const struct host_reading *b)
{
    same_figures(SOURCE_HOST, a, b);
    SAME_LIST(events, same_host_event);
    same_lists(a->lists, b->lists, HOST_LIST_COUNT);
    SAME_LIST(by_vcpu, SAME_ITEM_BYTES);
}

static void same_reason(const struct exit_reason *a, const struct exit_reason *b)
{
    SAME_TEXT(name), SAME(count), SAME(time_ns);
    SAME_LIST(details, same_row);
    assert_int_equal(!a->histogram, !b->histogram);
    if (a->histogram)
        assert_memory_equal(a->histogram, b->histogram, EXIT_BUCKETS * sizeof *a->histogram);
}

static void same_target_exits(const struct target_exits *a, const struct target_exits *b)
{
    SAME_TEXT(name);
    SAME_LIST(reasons, same_reason);
}

static void same_exits(const struct exits *a, const struct exits *b)
{
    SAME(total), SAME(lost), SAME(attributed), SAME(idle), SAME(other), SAME(clock_error_ns);
    SAME_LIST(reasons, same_reason);
    SAME_LIST(by_vcpu, SAME_ITEM_BYTES);
    SAME_LIST(by_target, same_target_exits);
}

static void same_vm(const struct vm_sample *a, const struct vm_sample *b)
{
    SAME_TEXT(vm.name), SAME_TEXT(vm.id), SAME_TEXT(vm.uuid), SAME_TEXT(vm.exe), SAME(vm.pid), SAME(vm.vcpus);
    SAME(vm.state), SAME(vm.has_aliases), SAME_TEXT(vm.aliases);
    SAME(vm.platform), SAME(vm.warnings), SAME(vm.notes);
    assert_memory_equal(a->vm.macs, b->vm.macs, sizeof a->vm.macs);
    SAME(agent), SAME(vpmu.status), SAME_TEXT(vpmu.reason), SAME(vpmu.checked_at_ns);
    assert_true(!a->guest == !b->guest && !a->host == !b->host && !a->exits == !b->exits);
    if (a->guest && b->guest)
        same_guest(a->guest, b->guest);
    if (a->host && b->host)
        same_host(a->host, b->host);
    if (a->exits && b->exits)
        same_exits(a->exits, b->exits);
}

static void same_sample(const struct sample *a, const struct sample *b)
{
    assert_non_null(b);
    SAME(wall_ns), SAME(elapsed_ns);
    SAME_LIST(vms, same_vm);
}

/* Whoever adds a field to the model must store it, in a new column, and teach this test about it. */
static void the_model_has_no_field_that_is_not_stored(void **state)
{
    (void)state;
    const size_t sizes[] = {
        sizeof(struct sample),
        sizeof(struct vm_sample),
        sizeof(struct guest_reading) - figures_size(SOURCE_GUEST) - GUEST_LIST_COUNT * sizeof(struct list),
        sizeof(struct target_reading) - figures_size(SOURCE_TARGET) - TARGET_LIST_COUNT * sizeof(struct list),
        sizeof(struct process_reading),
        sizeof(struct reading),
        sizeof(struct event_spec),
        sizeof(struct host_reading) - figures_size(SOURCE_HOST) - HOST_LIST_COUNT * sizeof(struct list),
        sizeof(struct host_event_reading),
        sizeof(struct vcpu_times),
        sizeof(struct exits),
        sizeof(struct exit_reason),
        sizeof(struct vcpu_exits),
        sizeof(struct target_exits),
        sizeof(struct list_row),
    };
    const size_t stored[] = {40, 880, 64, 1064, 104, 48, 168, 48, 280, 24, 120, 104, 16, 280, 232};
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++)
        assert_int_equal(sizes[i], stored[i]);
}

static const struct sample *decode_both(struct sample_codec *decoder, const byte_vec *bytes,
                                        const byte_vec *sections, bool is_key)
{
    assert_non_null(sample_codec_decode(decoder, bytes->items, bytes->count, is_key, NULL));
    return sample_sections_decode(decoder, sections->items, sections->count, NULL);
}

static void every_field_comes_back_and_a_key_stands_alone(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    struct sample_codec *encoder = sample_codec_create(), *decoder = sample_codec_create();
    byte_vec bytes = {0}, sections = {0};
    size_t keys = 0;
    for (size_t round = 0; round < 1300; round++) {
        struct made_sample made;
        made_sample_init(&made, &random);
        add_states_and_aliases(&made.sample, &random);
        add_event_traits(&made, &random);
        bool is_key;
        assert_int_equal(sample_codec_encode(encoder, &made.sample, &bytes, &is_key, NULL), 0);
        assert_int_equal(sample_sections_encode(encoder, &made.sample, &sections, NULL), 0);
        same_sample(&made.sample, decode_both(decoder, &bytes, &sections, is_key));
        if (is_key) {
            struct sample_codec *fresh = sample_codec_create();
            same_sample(&made.sample, decode_both(fresh, &bytes, &sections, true));
            sample_codec_destroy(fresh);
            keys++;
        }
        made_sample_deinit(&made);
    }
    assert_int_equal(keys, 3);
    VEC_FREE(&sections);
    VEC_FREE(&bytes);
    sample_codec_destroy(encoder);
    sample_codec_destroy(decoder);
}

/* The lab's fixture leaves some fields 0. A change that this notices makes old recordings read wrongly. */
static void the_bytes_of_format_1_stay_as_they_are(void **state)
{
    (void)state;
    struct random random = {1};
    struct sample_codec *encoder = sample_codec_create();
    byte_vec bytes = {0};
    uint64_t hash = MAP_HASH_START;
    for (size_t round = 0; round < 50; round++) {
        struct made_sample made;
        made_sample_init(&made, &random);
        bool is_key;
        assert_int_equal(sample_codec_encode(encoder, &made.sample, &bytes, &is_key, NULL), 0);
        hash = map_hash(hash, bytes.items, bytes.count);
        made_sample_deinit(&made);
    }
    VEC_FREE(&bytes);
    sample_codec_destroy(encoder);
    assert_int_equal(hash, UINT64_C(0xc7869e0c6f455c0e));
}

static void write_in_every_format(const struct snapshot *snapshot)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *file = open_memstream(&text, &size);
    for (enum output_format format = OUTPUT_TEXT; format <= OUTPUT_CSV; format++)
        assert_int_equal(output_write(&(struct output){.file = file, .format = format}, snapshot, NULL), 0);
    fclose(file);
    assert_null(memchr(text, '\x1b', size));
}

/* What the decoder lets through must be safe for all that comes after it. */
static void damaged_bytes_are_refused_or_harmless(void **state)
{
    (void)state;
    struct random random = random_seeded(2);
    struct merge *merge = merge_create(true);
    byte_vec bytes = {0};
    size_t refused = 0, rounds = 1500;
    for (size_t round = 0; round < rounds; round++) {
        struct sample_codec *encoder = sample_codec_create(), *decoder = sample_codec_create();
        struct made_sample made;
        made_sample_init(&made, &random);
        bool is_key;
        assert_int_equal(sample_codec_encode(encoder, &made.sample, &bytes, &is_key, NULL), 0);
        bytes.items[random_below(&random, bytes.count)] = round % 2 ? '\x1b' : (uint8_t)random_next(&random);
        const struct sample *sample = sample_codec_decode(decoder, bytes.items, bytes.count, true, NULL);
        if (sample)
            write_in_every_format(merge_add(merge, sample));
        refused += !sample;
        made_sample_deinit(&made);
        sample_codec_destroy(encoder);
        sample_codec_destroy(decoder);
    }
    assert_in_range(refused, rounds / 10, rounds - rounds / 10);
    struct snapshot totals = {0};
    merge_totals(merge, &totals);
    write_in_every_format(&totals);
    snapshot_deinit(&totals);
    merge_destroy(merge);
    VEC_FREE(&bytes);
}

static void a_few_bytes_cannot_claim_all_memory(void **state)
{
    (void)state;
    /* One VM with exits only, and in them 4,096 targets of 4,096 reasons each, all zeros. */
    static const uint8_t start[] = {0, 1, 2, 0, 11, 2, 0, 4, 0x80, 0x40, 0, 0};
    static const uint8_t target[] = {0x80, 0x40, 0, 0x80, 0x80, 0x01};
    byte_vec bytes = {0};
    byte_vec_append(&bytes, start, sizeof start);
    for (size_t i = 0; i < 4096; i++)
        byte_vec_append(&bytes, target, sizeof target);
    struct sample_codec *decoder = sample_codec_create();
    struct error error;
    assert_null(sample_codec_decode(decoder, bytes.items, bytes.count, true, &error));
    assert_string_equal(error.text, "it would take far more memory than a recording of this size can");
    VEC_FREE(&bytes);
    sample_codec_destroy(decoder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_has_no_field_that_is_not_stored),
        cmocka_unit_test(every_field_comes_back_and_a_key_stands_alone),
        cmocka_unit_test(the_bytes_of_format_1_stay_as_they_are),
        cmocka_unit_test(damaged_bytes_are_refused_or_harmless),
        cmocka_unit_test(a_few_bytes_cannot_claim_all_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
