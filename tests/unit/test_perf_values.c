/* The arithmetic of counters, and rings and records laid out as perf_event_open(2) describes them. */
#include "perf/counter.h"
#include "perf/record.h"
#include "perf/ring.h"
#include "support/random.h"
#include "support/unit.h"

static void each_span_is_scaled_by_its_own_times(void **state)
{
    (void)state;
    struct reading total = {0};
    struct perf_value last = {0};
    perf_fold(&total, &last, (struct perf_value){1000, 100, 100});
    perf_fold(&total, &last, (struct perf_value){1010, 200, 110});
    assert_int_equal(total.scaled, 1100);
    perf_fold(&total, &last, (struct perf_value){1010, 250, 110});
    assert_int_equal(total.scaled, 1100);
    assert_int_equal(total.unscheduled_ns, 50);
    assert_int_equal(total.raw, 1010);
}

static void a_value_that_dips_is_not_counted_again(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    struct reading total = {0};
    struct perf_value last = {0};
    uint64_t highest = 0;
    for (uint64_t step = 0; step < 10000; step++) {
        uint64_t value = step * 10 + random_below(&random, 50);
        highest = MAX(highest, value);
        perf_fold(&total, &last, (struct perf_value){value, step, step});
        assert_int_equal(total.raw, highest);
        assert_int_equal(total.scaled, highest);
    }
}

static void any_values_only_raise_the_total_and_stay_in_range(void **state)
{
    (void)state;
    struct random random = random_seeded(2);
    for (int round = 0; round < 10000; round++) {
        struct reading total = {0};
        struct perf_value last = {0};
        for (int step = 0; step < 4; step++) {
            uint64_t words[3], before = total.scaled;
            for (int i = 0; i < 3; i++)
                words[i] = random_next(&random) >> random_below(&random, 64);
            perf_fold(&total, &last, (struct perf_value){words[0], words[1], words[2]});
            assert_in_range(total.scaled, MAX(before, total.raw), QUANTITY_MAX);
            assert_true(total.running_ns <= total.enabled_ns && total.enabled_ns <= QUANTITY_MAX);
        }
    }
}

static void time_on_two_kinds_of_core_is_not_multiplexing(void **state)
{
    (void)state;
    struct reading total = {0};
    perf_fold(&total, &(struct perf_value){0},
              perf_value_join((struct perf_value){700, 100, 30}, (struct perf_value){200, 100, 70}));
    assert_int_equal(total.scaled, 900);
    assert_int_equal(total.running_ns, total.enabled_ns);
}

static uint64_t header(uint32_t type, uint16_t misc, size_t size)
{
    return type | (uint64_t)misc << 32 | (uint64_t)size << 48;
}

static uint64_t pair(uint32_t first, uint32_t second)
{
    return first | (uint64_t)second << 32;
}

static void records_give_their_fields(void **state)
{
    (void)state;
    struct perf_event_attr attr = {.sample_id_all = 1,
                                   .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                                  PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW};
    struct perf_record record;
    uint64_t fork[] = {header(PERF_RECORD_FORK, 0, 48), pair(10, 20), pair(11, 21), 99, pair(20, 21), 98};
    assert_true(perf_record_parse(&attr, fork, sizeof fork, &record));
    assert_true(record.pid == 10 && record.tid == 11 && record.other_pid == 20 && record.other_tid == 21);
    assert_int_equal(record.time_ns, 99);

    uint64_t comm[] = {header(PERF_RECORD_COMM, 0, 40), pair(10, 11), 's' | 'h' << 8, pair(10, 11), 77};
    assert_true(perf_record_parse(&attr, comm, sizeof comm, &record));
    assert_string_equal(record.name, "sh");
    assert_int_equal(record.time_ns, 77);
    comm[2] = UINT64_MAX;
    assert_false(perf_record_parse(&attr, comm, sizeof comm, &record));

    uint64_t sample[] = {header(PERF_RECORD_SAMPLE, 0, 64), 0xabc, pair(1, 2), 5, 2, 0x10, 0x20, pair(4, 7)};
    assert_true(perf_record_parse(&attr, sample, sizeof sample, &record));
    assert_true(record.sample.ip == 0xabc && record.sample.callchain_count == 2);
    assert_true(record.sample.callchain[1] == 0x20 && record.sample.raw_size == 4 &&
                record.sample.raw[0] == 7);
    sample[4] = UINT64_C(1) << 61;
    assert_false(perf_record_parse(&attr, sample, sizeof sample, &record));
}

static void no_record_points_outside_its_bytes(void **state)
{
    (void)state;
    struct random random = random_seeded(3);
    for (int round = 0; round < 50000; round++) {
        size_t count = 1 + random_below(&random, 16);
        uint64_t *words = memory_allocate(count, sizeof *words);
        for (size_t i = 0; i < count; i++)
            words[i] = random_next(&random) >> (random_chance(&random, 0.7) ? 62 : 0);
        words[0] = header((uint32_t)random_below(&random, 17), 0, count * 8);
        struct perf_event_attr attr = {.sample_type = random_next(&random) & PERF_RECORD_FIELDS,
                                       .sample_id_all = random_chance(&random, 0.5)};
        struct perf_record record;
        if (perf_record_parse(&attr, words, count * 8, &record)) {
            const char *end = (const char *)(words + count);
            assert_true(!record.name || record.name + strlen(record.name) < end);
            assert_true(!record.sample.raw ||
                        (const char *)record.sample.raw + record.sample.raw_size <= end);
            assert_true(!record.sample.callchain ||
                        record.sample.callchain + record.sample.callchain_count <= words + count);
        }
        free(words);
    }
}

static void expect_numbers_in_order(void *context, const void *record, size_t size)
{
    uint64_t *next = context;
    for (size_t i = 1; i < size / 8; i++)
        assert_int_equal(((const uint64_t *)record)[i], (*next)++);
}

static void a_ring_gives_each_record_whole_and_once(void **state)
{
    (void)state;
    uint64_t data[32], written = 0, seen = 0;
    struct perf_event_mmap_page control = {0};
    struct perf_ring ring = {.control = &control, .data = (const uint8_t *)data, .size = sizeof data};
    struct random random = random_seeded(4);
    for (int round = 0; round < 2000; round++) {
        size_t records = random_below(&random, 4);
        for (size_t i = 0; i < records; i++) {
            size_t words = 1 + random_below(&random, 10);
            for (size_t word = 0; word < words; word++, control.data_head += 8)
                data[control.data_head / 8 % ARRAY_COUNT(data)] = word ? written++ : header(1, 0, words * 8);
        }
        assert_int_equal(perf_ring_drain(&ring, expect_numbers_in_order, &seen), records);
        assert_int_equal(seen, written);
        assert_int_equal(control.data_tail, control.data_head);
    }
    VEC_FREE(&ring.wrapped);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_span_is_scaled_by_its_own_times),
        cmocka_unit_test(a_value_that_dips_is_not_counted_again),
        cmocka_unit_test(any_values_only_raise_the_total_and_stay_in_range),
        cmocka_unit_test(time_on_two_kinds_of_core_is_not_multiplexing),
        cmocka_unit_test(records_give_their_fields),
        cmocka_unit_test(no_record_points_outside_its_bytes),
        cmocka_unit_test(a_ring_gives_each_record_whole_and_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
