#include "base/backoff.h"
#include "base/notices.h"
#include "base/text.h"
#include "support/simulated_clock.h"
#include "support/unit.h"

static char said[16384];

static void record(void *context, const char *text)
{
    (void)context;
    TEXT_APPEND(said, "%s;", text);
}

static void each_is_said_once_and_held_ones_keep_their_order(void **state)
{
    (void)state;
    said[0] = '\0';
    struct notices notices = {.deliver = record};
    notices_hold(&notices);
    for (int i = 0; i < 3; i++) {
        notices_say_once(&notices, "text %d", i / 2);
        notices_say_first(&notices, "example %d", i);
        notices_say(&notices, "always");
    }
    assert_string_equal(said, "");
    notices_release(&notices);
    assert_string_equal(said, "text 0;example 0;always;always;text 1;always;");
    notices_deinit(&notices);
}

static void endless_different_messages_take_bounded_memory(void **state)
{
    (void)state;
    said[0] = '\0';
    struct notices notices = {.deliver = record};
    for (int i = 0; i < 10000; i++)
        notices_say_once(&notices, "%04d", i);
    assert_int_equal(strlen(said), 5 * NOTICES_REMEMBERED_MAX);
    assert_int_equal(notices.remembered.count, NOTICES_REMEMBERED_MAX);
    notices_deinit(&notices);
}

static void after_a_burst_one_is_said_each_period(void **state)
{
    (void)state;
    said[0] = '\0';
    struct notices notices = {.deliver = record, .burst = 3, .period_ns = 10 * NS_PER_SECOND};
    for (int second = 0; second < 35; second++, simulated_ns += NS_PER_SECOND)
        notices_say(&notices, "%d", second);
    assert_string_equal(said, "0;1;2;10;20;30;");
    assert_int_equal(notices.dropped, 29);
    notices_deinit(&notices);
}

static void a_backoff_doubles_up_to_its_limit(void **state)
{
    (void)state;
    struct backoff backoff = {0};
    assert_false(backoff_is_due(&backoff) || backoff_is_waiting(&backoff));
    static const uint64_t delays_ms[] = {100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000};
    for (size_t i = 0; i < ARRAY_COUNT(delays_ms); i++) {
        backoff_note_failure(&backoff);
        simulated_ns += delays_ms[i] * NS_PER_MS - 1;
        assert_false(backoff_is_due(&backoff));
        simulated_ns++;
        assert_true(backoff_is_due(&backoff));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_is_said_once_and_held_ones_keep_their_order),
        cmocka_unit_test(endless_different_messages_take_bounded_memory),
        cmocka_unit_test(after_a_burst_one_is_said_each_period),
        cmocka_unit_test(a_backoff_doubles_up_to_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
