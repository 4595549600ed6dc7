/* The arithmetic of a target's time. */
#include <math.h>

#include "base/clock.h"
#include "base/pressure.h"
#include "base/text.h"
#include "count/times/split.h"
#include "support/random.h"
#include "support/unit.h"

#define MS NS_PER_MS

static void the_parts_of_time_only_rise_and_add_up(void **state)
{
    (void)state;
    struct random random = random_seeded(4);
    struct time_split split = {0};
    struct thread_times times = {0};
    struct target_reading last = {0}, now = {0};
    for (int round = 0; round < 20000; round++, last = now) {
        times.cpu_ns += random_below(&random, 200 * MS);
        times.ran_ns += random_below(&random, 200 * MS);
        times.wait_ns += random_below(&random, 400 * MS);
        struct machine_span machine = {100 * MS, random_below(&random, 200 * MS),
                                       random_below(&random, 100 * MS), .switches = 0};
        machine.running_steal.likely_ns = random_below(&random, machine.steal_ns + 1);
        struct quota_span quota = {random_below(&random, 2) * random_below(&random, 300 * MS),
                                   random_below(&random, 200 * MS)};
        time_split_advance(&split, &times, &machine, &quota, &now);
        assert_int_equal(now.running_ns + now.stolen_ns, times.cpu_ns);
        assert_true(now.stolen_estimate_ns - last.stolen_estimate_ns <= now.stolen_ns - last.stolen_ns);
        assert_int_equal(now.queued_ns + now.guest_throttled_ns, times.wait_ns);
        assert_true(now.running_ns >= last.running_ns && now.stolen_ns >= last.stolen_ns);
        assert_true(now.queued_ns >= last.queued_ns && now.guest_throttled_ns >= last.guest_throttled_ns);
    }
}

/* One second, in ms. Returns the parts as "running stolen queued throttled", with -1 for what is not
 * measured, and ~ before stolen time that is an estimate. */
static const char *parts(struct thread_times times, struct machine_span machine, struct quota_span quota)
{
    static char text[64];
    uint64_t *scaled[] = {&times.cpu_ns,
                          &times.ran_ns,
                          &times.wait_ns,
                          &machine.span_ns,
                          &machine.busy_ns,
                          &machine.steal_ns,
                          &machine.running_steal.likely_ns,
                          &quota.throttled_ns,
                          &quota.usage_ns};
    for (size_t i = 0; i < ARRAY_COUNT(scaled); i++)
        *scaled[i] *= *scaled[i] == UNMEASURED ? 1 : MS;
    struct target_reading reading = {0};
    time_split_advance(&(struct time_split){0}, &times, &machine, &quota, &reading);
    const uint64_t found[] = {reading.running_ns, reading.stolen_ns, reading.queued_ns,
                              reading.guest_throttled_ns};
    text[0] = '\0';
    for (size_t i = 0; i < ARRAY_COUNT(found); i++)
        TEXT_APPEND(text, "%s%s%.0f", i ? " " : "",
                    i == 1 && quantity_or_zero(reading.stolen_estimate_ns) ? "~" : "",
                    found[i] == UNMEASURED ? -1 : (double)found[i] / (double)MS);
    return text;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are initialisers */
#define EXPECT(expected, times, machine, quota)                                                              \
    assert_string_equal(                                                                                     \
        parts((struct thread_times)times, (struct machine_span)machine, (struct quota_span)quota), expected)
/* NOLINTEND(bugprone-macro-parentheses) */
#define OF(...) {__VA_ARGS__}
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static void known_situations_are_split_rightly(void **state)
{
    (void)state;
    /* Half is stolen, whether or not the scheduler knows. */
    EXPECT("500 500 0 0", OF(1000, 500, 0, 0), OF(1000, 1000, 500, {500, 500}), OF(0, 0));
    EXPECT("500 ~500 0 0", OF(1000, 1000, 0, 0), OF(1000, 1000, 500, {500, 500}), OF(0, 0));
    /* Where the scheduler's own figure for steal is known, it is taken as it is. */
    EXPECT("990 10 0 0", OF(1000, 990, 0, 0, true), OF(1000, 1000, 500, {500, 500}), OF(0, 0));
    /* Most of the steal of a vCPU that is mostly idle is taken to have come while it was waking up. */
    EXPECT("35 ~15 0 0", OF(50, 50, 0, 0), OF(1000, 60, 300, {0, 18}), OF(0, 0));
    /* The run times of 32 running threads lag by a tick each, which is no sign of how steal is counted. */
    struct time_split split = {0};
    time_split_advance(&split, &(struct thread_times){32000 * MS, 31900 * MS},
                       &(struct machine_span){1000 * MS, 32000 * MS, 100 * MS, {100 * MS, 100 * MS}},
                       &(struct quota_span){0}, &(struct target_reading){0});
    assert_false(split.scheduler_excludes_steal);
    /* Four threads on one CPU under a quota of 30%, and one thread that also waits behind another process. */
    EXPECT("300 0 900 2800", OF(300, 300, 3700, 0), OF(1000, 300), OF(700, 300));
    EXPECT("200 0 300 500", OF(200, 200, 800, 0), OF(1000, 1000), OF(500, 200));
    EXPECT("400 -1 -1 -1", OF(400, UNMEASURED, UNMEASURED, 0), OF(1000, 400, UNMEASURED), OF(0, 0));
}

static void steal_is_never_taken_for_none_because_the_cpu_was_also_idle(void **state)
{
    (void)state;
    static struct busy_sample before,
        now = {.time_ns = 1000 * MS, .by_cpu = {{.idle_ms = 400, .steal_ms = 300}}};
    struct running_steal steal = busy_running_steal(&before, &now);
    assert_int_equal(steal.least_ns, 0);
    assert_in_range(steal.likely_ns, 179 * MS, 181 * MS);
}

static void pressure_never_cuts_a_real_wait(void **state)
{
    (void)state;
    struct random random = random_seeded(5);
    for (int round = 0; round < 10000; round++) {
        long cpus = (long)random_between(&random, 1, 8);
        double weighted = 0, busy = 0, longest = 0;
        for (long cpu = 0; cpu < cpus; cpu++) {
            uint64_t busy_ns = 1 + random_below(&random, NS_PER_SECOND),
                     stalled_ns = random_below(&random, busy_ns);
            weighted += (double)stalled_ns * (double)busy_ns;
            busy += (double)busy_ns;
            longest = fmax(longest, (double)stalled_ns);
        }
        assert_true((double)pressure_bound((uint64_t)(weighted / busy), NS_PER_SECOND, cpus) >= longest);
    }
    assert_true(pressure_bound(0, NS_PER_SECOND, 64) < 50 * MS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_parts_of_time_only_rise_and_add_up),
        cmocka_unit_test(known_situations_are_split_rightly),
        cmocka_unit_test(steal_is_never_taken_for_none_because_the_cpu_was_also_idle),
        cmocka_unit_test(pressure_never_cuts_a_real_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
