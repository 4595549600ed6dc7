/* The agent's judgements in counting: groups, who has inherited, and the busy time of -a. */
#include "base/clock.h"
#include "base/text.h"
#include "count/perf/attached_process.h"
#include "count/target/grouping.h"
#include "count/times/busy.h"
#include "support/random.h"
#include "support/unit.h"

/* `expected` has the indices of each group's events. */
static void expect_groups(const char *list, const char *expected)
{
    event_spec_vec specs = {0};
    plan_event_vec events = {0};
    plan_group_vec groups = {0};
    assert_int_equal(event_specs_parse(&specs, list, NULL), 0);
    VEC_EACH(spec, &specs) {
        struct plan_event *event = VEC_ADD(&events);
        event->requested_group = spec->group;
        if (perf_encode(spec->name, &event->encoding, NULL) < 0)
            event->status = EVENT_NOT_SUPPORTED;
    }
    grouping_arrange(&events, &groups);
    char found[64] = "";
    VEC_EACH(group, &groups)
        for (size_t i = 0; i < group->count; i++)
            TEXT_APPEND(found, "%s%d", i == 0 && found[0] ? " " : "", group->events[i]);
    assert_string_equal(found, expected);
    VEC_FREE(&specs);
    VEC_FREE(&events);
    VEC_FREE(&groups);
}

static void ratios_are_paired_and_software_stays_apart(void **state)
{
    (void)state;
    expect_groups(WATCH_DEFAULT_EVENTS, "012 34");
    expect_groups("cycles,branches,faults,cache-misses,branch-misses,instructions,cache-references",
                  "2 05 14 36");
    expect_groups("cycles:u,instructions,instructions:u", "02 1");
    expect_groups("LLC-loads,dTLB-load-misses,LLC-load-misses,LLC-stores", "02 1 3");
    expect_groups("{cycles,branches,cs},instructions,task-clock", "24 01 3");
    expect_groups("cycles:D,nonsense,instructions", "2 0");
}

static void a_fork_near_the_attach_may_not_have_inherited(void **state)
{
    (void)state;
    static const struct {
        uint64_t born_ms, slack_ms;
        bool asleep, of_main_thread;
        enum inheritance expected;
    } cases[] = {
        {99, 0, true, true, NOT_INHERITED},     {95, 10, true, true, MAYBE_INHERITED},
        {105, 0, true, true, MAYBE_INHERITED},  {111, 0, true, true, INHERITED},
        {111, 0, false, true, MAYBE_INHERITED}, {111, 0, true, false, MAYBE_INHERITED},
        {200, 0, false, false, INHERITED},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct attached_process attached = {.state = ATTACH_DONE,
                                            .attempt_start_ns = 100 * NS_PER_MS,
                                            .opened_ns = 110 * NS_PER_MS,
                                            .asleep = cases[i].asleep};
        struct tracked_process child = {.start_ns = cases[i].born_ms * NS_PER_MS,
                                        .start_uncertainty_ns = cases[i].slack_ms * NS_PER_MS,
                                        .forked_by_main_thread = cases[i].of_main_thread};
        assert_int_equal(attached_process_inheritance(&attached, &child), cases[i].expected);
    }
}

static void idle_time_includes_waiting_for_io(void **state)
{
    (void)state;
    struct busy_sample sample;
    assert_true(busy_parse("cpu  9 9 9 100 20 9 9 9 0 0\ncpu0 1 2\ncpu3 1 2\nintr 5\n", 1000, &sample));
    assert_int_equal(sample.idle_ns, 120000);
    assert_int_equal(sample.cpus, 2);
    assert_false(busy_parse("cpu  1 2 3\ncpu0 1\n", 1000, &sample));
    assert_false(busy_parse("", 1000, &sample));
}

static void coarse_idle_time_does_not_add_up_to_work(void **state)
{
    (void)state;
    const uint64_t tick = 10 * NS_PER_MS;
    struct random random = random_seeded(1);
    for (uint64_t most_percent = 0; most_percent <= 100; most_percent += 10) {
        struct busy_meter meter = {0};
        uint64_t time = 0, worked = 0, reported = 0;
        busy_advance(&meter, (struct busy_sample){.cpus = 4});
        for (int step = 0; step < 2000; step++) {
            uint64_t span = tick + random_below(&random, tick);
            time += span;
            worked += 4 * span * random_below(&random, most_percent + 1) / 100;
            reported += busy_advance(
                &meter, (struct busy_sample){
                            .time_ns = time, .idle_ns = (4 * time - worked) / tick * tick, .cpus = 4});
            assert_in_range(reported, worked, worked + tick);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ratios_are_paired_and_software_stays_apart),
        cmocka_unit_test(a_fork_near_the_attach_may_not_have_inherited),
        cmocka_unit_test(idle_time_includes_waiting_for_io),
        cmocka_unit_test(coarse_idle_time_does_not_add_up_to_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
