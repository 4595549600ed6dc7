#include "support/unit.h"

#include "base/text.h"
#include "support/random.h"
#include "wire/count_codec.h"
#include "wire/envelope_codec.h"
#include "wire/frame.h"

static bool repack(void *context, struct wire_bytes frame)
{
    AUTO_ARENA struct wire_arena arena = {0};
    struct envelope envelope;
    assert_int_equal(envelope_decode(&arena, frame, &envelope, NULL), 0);
    envelope_encode(&envelope, context);
    return true;
}

static void frames_come_out_whole_however_the_bytes_are_split(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    for (int round = 0; round < 300; round++) {
        byte_vec sent = {0}, received = {0};
        for (uint64_t id = 1; id <= 5; id++) {
            uint8_t body[300];
            random_fill(&random, body, sizeof body);
            envelope_encode(&(struct envelope){.kind = ENVELOPE_REPLY,
                                               .id = id,
                                               .body = {body, random_below(&random, sizeof body)}},
                            &sent);
        }
        struct frame_reader reader = {0};
        for (size_t done = 0, size; done < sent.count; done += size) {
            size = 1 + random_below(&random, round % 2 ? 5 : 700);
            size = MIN(size, sent.count - done);
            struct wire_bytes piece = {sent.items + done, size};
            assert_int_equal(frame_reader_feed(&reader, piece, repack, &received, NULL), 0);
        }
        assert_int_equal(received.count, sent.count);
        assert_memory_equal(received.items, sent.items, sent.count);
        frame_reader_deinit(&reader);
        VEC_FREE(&sent);
        VEC_FREE(&received);
    }
}

static void a_length_is_judged_before_its_bytes_are_kept(void **state)
{
    (void)state;
    struct frame_reader reader = {0};
    const uint8_t largest[] = {0x00, 0x10, 0x00, 0x00}, too_large[] = {0x00, 0x10, 0x00, 0x01};
    assert_int_equal(frame_reader_feed(&reader, (struct wire_bytes){largest, 4}, repack, NULL, NULL), 0);
    assert_true(reader.partial.capacity < 64);
    frame_reader_deinit(&reader);
    assert_int_equal(frame_reader_feed(&reader, (struct wire_bytes){too_large, 4}, repack, NULL, NULL), -1);
    frame_reader_deinit(&reader);
}

static struct watch make_watch(const char *events)
{
    struct watch watch = {0};
    assert_int_equal(event_specs_parse(&watch.events, events, NULL), 0);
    assert_int_equal(watch_add_selector(&watch, TARGET_NAME, "nginx", NULL), 0);
    assert_int_equal(watch_add_selector(&watch, TARGET_TOP, "3", NULL), 0);
    return watch;
}

static void unpacking_stays_within_its_budget(void **state)
{
    (void)state;
    /* Reading.targets, empty, over and over: two bytes on the wire for a large structure in memory. */
    byte_vec bytes = {0};
    while (bytes.count < WIRE_BODY_MAX)
        byte_vec_append(&bytes, "\x12\x00", 2);
    struct watch watch = make_watch("cycles");
    struct guest_reading reading = {0};
    struct error error;
    assert_int_equal(count_decode_reading(wire_bytes_of(&bytes), &watch, &reading, &error), -1);
    assert_non_null(strstr(error.text, "more than 8 MiB"));
    watch_deinit(&watch);
    VEC_FREE(&bytes);
}

/* These bytes are protocol 1, worked out from the schemas and not by our encoder. Released agents send and
 * expect them. */
static void protocol_1_keeps_its_bytes(void **state)
{
    (void)state;
    struct hello hello = {
        .oldest_version = 1, .newest_version = 1, .software = "x", .method_count = 1, .methods = {"read"}};
    byte_vec bytes = {0};
    envelope_encode(&(struct envelope){.kind = ENVELOPE_HELLO, .hello = &hello}, &bytes);
    const uint8_t hello_bytes[] = {0,    0, 0,   15,   0x0a, 13,  0x08, 1,   0x10, 1,
                                   0x1a, 1, 'x', 0x22, 4,    'r', 'e',  'a', 'd'};
    assert_int_equal(bytes.count, sizeof hello_bytes);
    assert_memory_equal(bytes.items, hello_bytes, sizeof hello_bytes);

    struct watch watch = make_watch("{a}");
    bytes.count = 0;
    count_encode_watch(&watch, &bytes);
    const uint8_t watch_bytes[] = {0x0a, 7,    0x12, 5,   'n',  'g', 'i',  'n', 'x', 0x0a, 5, 0x08,
                                   6,    0x12, 1,    '3', 0x12, 5,   0x0a, 1,   'a', 0x10, 1};
    assert_int_equal(bytes.count, sizeof watch_bytes);
    assert_memory_equal(bytes.items, watch_bytes, sizeof watch_bytes);

    /* With a field and a cause of incompleteness that only a later release knows. */
    const uint8_t reading_bytes[] = {0x08, 9,  0x12, 25, 0x20, 2,  0x28, 3,    0x38, 4,
                                     0x50, 99, 0x58, 1,  0x6a, 10, 0x10, 5,    0x18, 7,
                                     0x20, 6,  0x28, 8,  0x30, 1,  0xa0, 0x06, 1};
    struct guest_reading reading = {0};
    assert_int_equal(count_decode_reading((struct wire_bytes){reading_bytes, sizeof reading_bytes}, &watch,
                                          &reading, NULL),
                     0);
    const struct target_reading *target = &reading.targets.items[0];
    assert_string_equal(target->name, "nginx");
    assert_true(target->processes == 2 && target->threads == 3 && target->watched_ns == 4);
    assert_true(target->cpu_ns == UNMEASURED && target->incomplete == INCOMPLETE_OTHER);
    const struct reading *event = &target->events.items[0];
    assert_true(event->raw == 5 && event->enabled_ns == 7 && event->running_ns == 6 && event->scaled == 8 &&
                event->unscheduled_ns == 1);
    guest_reading_deinit(&reading);
    watch_deinit(&watch);
    VEC_FREE(&bytes);
}

static struct target_reading *add_target(struct guest_reading *reading, uint32_t selector, const char *name)
{
    struct target_reading *target = VEC_ADD(&reading->targets);
    target->selector = selector;
    TEXT_COPY(target->name, name);
    VEC_ADD(&target->events);
    return target;
}

/* Takes `sent`. */
static int pass_over(struct guest_reading *sent, struct guest_reading *received)
{
    struct watch watch = make_watch("cycles");
    byte_vec bytes = {0};
    count_encode_reading(sent, &bytes);
    int result = count_decode_reading(wire_bytes_of(&bytes), &watch, received, NULL);
    guest_reading_deinit(sent);
    watch_deinit(&watch);
    VEC_FREE(&bytes);
    return result;
}

static void a_guest_names_only_top_targets_and_never_two_alike(void **state)
{
    (void)state;
    struct guest_reading sent = {0}, received = {0};
    add_target(&sent, 1, "nginx");
    add_target(&sent, 0, "forged");
    add_target(&sent, 1, "nginx");
    add_target(&sent, 1, "");
    assert_int_equal(pass_over(&sent, &received), 0);
    const char *const names[] = {"nginx (top)", "nginx", "nginx (top 2)", "(no name)"};
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        assert_string_equal(received.targets.items[i].name, names[i]);
    guest_reading_deinit(&received);
}

static void the_reason_for_a_method_is_cleaned(void **state)
{
    (void)state;
    struct guest_reading sent = {0}, received = {0};
    TEXT_COPY(add_target(&sent, 0, "")->method_reason, "no BTF\x1b[2J");
    add_target(&sent, 1, "sshd");
    assert_int_equal(pass_over(&sent, &received), 0);
    assert_string_equal(received.targets.items[0].method_reason, "no BTF\\x1b[2J");
    assert_string_equal(received.targets.items[1].method_reason, "");
    guest_reading_deinit(&received);
}

static void a_reading_must_answer_its_watch(void **state)
{
    (void)state;
    for (int fault = 0; fault <= 6; fault++) {
        struct guest_reading sent = {0}, received = {0};
        struct target_reading *target = add_target(&sent, 0, "");
        if (fault == 1)
            target->selector = 1;
        else if (fault == 2)
            add_target(&sent, 0, "");
        else if (fault == 3)
            add_target(&sent, 2, "");
        else if (fault == 4)
            VEC_ADD(&target->events);
        else if (fault == 5)
            target->events.items[0].raw = UNMEASURED;
        else if (fault == 6)
            VEC_ADD(&target->by_process)->pid = 1;
        assert_int_equal(pass_over(&sent, &received), fault ? -1 : 0);
        guest_reading_deinit(&received);
    }
}

static void the_largest_reading_that_the_limits_allow_fits(void **state)
{
    (void)state;
    struct watch watch = {.per_process = true};
    struct guest_reading sent = {0}, received = {0};
    const uint64_t large = UINT64_C(1) << 48; /* three days, in nanoseconds */
    const struct reading event = {EVENT_COUNTED, large, large, large, large, large};
    for (size_t i = 0; i < WATCH_EVENTS_MAX; i++)
        VEC_ADD(&watch.events);
    for (uint32_t i = 0; i < WATCH_TARGETS_MAX; i++) {
        VEC_ADD(&watch.selectors);
        struct target_reading *target = VEC_ADD(&sent.targets);
        target->selector = i;
        memset(target->method_reason, 'x', sizeof target->method_reason - 1);
        for (size_t k = 0; k < WATCH_EVENTS_MAX; k++)
            VEC_PUSH(&target->events, event);
    }
    for (uint32_t pid = 1; pid <= READING_PROCESS_EVENTS_MAX / WATCH_EVENTS_MAX; pid++) {
        struct process_reading *process = VEC_ADD(&sent.targets.items[0].by_process);
        *process = (struct process_reading){.pid = pid, .events = sent.targets.items[0].events};
        VEC_UNSHARE(&process->events);
    }
    byte_vec bytes = {0};
    count_encode_reading(&sent, &bytes);
    assert_in_range(bytes.count, 1, WIRE_BODY_MAX);
    assert_int_equal(count_decode_reading(wire_bytes_of(&bytes), &watch, &received, NULL), 0);
    guest_reading_deinit(&sent);
    guest_reading_deinit(&received);
    watch_deinit(&watch);
    VEC_FREE(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_come_out_whole_however_the_bytes_are_split),
        cmocka_unit_test(a_length_is_judged_before_its_bytes_are_kept),
        cmocka_unit_test(unpacking_stays_within_its_budget),
        cmocka_unit_test(protocol_1_keeps_its_bytes),
        cmocka_unit_test(a_guest_names_only_top_targets_and_never_two_alike),
        cmocka_unit_test(the_reason_for_a_method_is_cleaned),
        cmocka_unit_test(a_reading_must_answer_its_watch),
        cmocka_unit_test(the_largest_reading_that_the_limits_allow_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
