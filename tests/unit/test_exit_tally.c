#include "collect/exits/ring_counter.h"
#include "support/random.h"
#include "support/unit.h"

static const struct exit_format nameless;

static void take(struct ring_counter *counter, struct exit_tally *tally, enum exit_event_type type,
                 uint32_t tid, uint64_t time_ns, uint32_t code)
{
    struct exit_event event = {.time_ns = time_ns, .key = exit_key_of(1, code), .tid = tid, .type = type};
    ring_counter_take(counter, tally, &event);
}

static void each_thread_is_timed_from_its_exit_to_its_entry(void **state)
{
    (void)state;
    struct ring_counter counter = {0};
    struct exit_tally tally;
    exit_tally_init(&tally, &nameless, true);
    take(&counter, &tally, EXIT_EVENT_ENTRY, 7, 50, 0);
    take(&counter, &tally, EXIT_EVENT_EXIT, 7, 100, 1);
    take(&counter, &tally, EXIT_EVENT_EXIT, 8, 200, 2);
    take(&counter, &tally, EXIT_EVENT_ENTRY, 7, 1100, 0);
    take(&counter, &tally, EXIT_EVENT_ENTRY, 7, 1200, 0);
    take(&counter, &tally, EXIT_EVENT_ENTRY, 8, 5200, 0);

    assert_int_equal(exit_reasons_find(&tally.exits.reasons, "vmx-0x1")->time_ns, 1000);
    assert_int_equal(exit_reasons_find(&tally.exits.reasons, "vmx-0x2")->time_ns, 5000);
    assert_in_range(exit_reason_percentile(&tally.exits.reasons.items[1], 0.5), 4375, 5625);
    ring_counter_deinit(&counter);
    exit_tally_deinit(&tally);
}

static void no_time_is_taken_across_a_gap(void **state)
{
    (void)state;
    struct ring_counter counter = {0};
    struct exit_tally tally;
    exit_tally_init(&tally, &nameless, true);
    take(&counter, &tally, EXIT_EVENT_EXIT, 7, 100, 1);
    take(&counter, &tally, EXIT_EVENT_GAP, 0, 100, 0);
    take(&counter, &tally, EXIT_EVENT_ENTRY, 7, 900000, 0);
    take(&counter, &tally, EXIT_EVENT_EXIT, 7, 901000, 1);
    take(&counter, &tally, EXIT_EVENT_ENTRY, 7, 901300, 0);

    assert_int_equal(tally.exits.reasons.items[0].count, 2);
    assert_int_equal(tally.exits.reasons.items[0].time_ns, 300);
    ring_counter_deinit(&counter);
    exit_tally_deinit(&tally);
}

static void reasons_and_lost_add_up_and_only_rise(void **state)
{
    (void)state;
    struct random random = random_seeded(2);
    struct ring_counter counter = {0};
    struct exit_tally tally;
    struct exits reading = {0};
    uint64_t truth = 0, dropped = 0;
    exit_tally_init(&tally, &nameless, false);

    for (int round = 0; round < 500; round++) {
        /* The counter is read first; a few more records come before the ring is. */
        uint64_t counted = 0, lost_before = reading.lost;
        for (uint64_t i = 0, before = random_below(&random, 100); i < before + 3; i++) {
            if (i == before)
                counted = truth;
            truth++;
            if (round > 100 && random_chance(&random, 0.3))
                dropped++;
            else
                take(&counter, &tally, EXIT_EVENT_EXIT, 7, truth, random_below(&random, 1000));
        }
        exit_tally_reach(&tally, counted);
        exit_tally_copy(&tally, &reading);
        assert_int_equal(exit_reasons_total(&reading.reasons) + reading.lost, reading.total);
        assert_in_range(reading.total, counted, truth);
        assert_in_range(reading.lost, lost_before, dropped);
    }
    assert_int_equal(reading.reasons.count, EXIT_TALLY_REASONS_MAX);
    assert_true(exit_reasons_find(&reading.reasons, EXIT_TALLY_OTHER_REASONS)->count > 0);
    assert_int_equal(reading.reasons.items[0].time_ns, UNMEASURED);
    exits_deinit(&reading);
    ring_counter_deinit(&counter);
    exit_tally_deinit(&tally);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_thread_is_timed_from_its_exit_to_its_entry),
        cmocka_unit_test(no_time_is_taken_across_a_gap),
        cmocka_unit_test(reasons_and_lost_add_up_and_only_rise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
