/* The session's ticks, the link's reconnects and the verdict's retries, as they run, under a simulated clock.
 */
#include "collect/session/session.h"
#include "support/simulated_host.h"

#define ASSERT_TIMES(times, ...)                                                                             \
    assert_times(times, (const uint64_t[]){__VA_ARGS__},                                                     \
                 sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

/* Something that a test changes in the middle of a run. */
struct change {
    uint64_t at_ms;
    void (*apply)(void);
};

static struct {
    time_vec read_ms,
        shown_ms; /* of each tick: when the host was read, and when its interval was given out */
    struct snapshot intervals, totals;
    char messages[8192];
} seen;

static void assert_times(const time_vec *times, const uint64_t *expected, size_t count)
{
    char got[512] = "", wanted[512] = "";
    VEC_EACH(time, times)
        TEXT_APPEND(got, "%llu ", (unsigned long long)*time);
    for (size_t i = 0; i < count; i++)
        TEXT_APPEND(wanted, "%llu ", (unsigned long long)expected[i]);
    assert_string_equal(got, wanted);
}

static int on_sample(void *context, const struct sample *sample, struct error *error)
{
    (void)context, (void)error;
    VEC_PUSH(&seen.read_ms, (sample->wall_ns - host.start_ns) / NS_PER_MS);
    VEC_PUSH(&seen.shown_ms, now_ms());
    return 0;
}

static int on_interval(void *context, const struct snapshot *interval, struct error *error)
{
    (void)context, (void)error;
    snapshot_copy(&seen.intervals, interval);
    return 0;
}

static void on_message(void *context, const char *text)
{
    (void)context;
    TEXT_APPEND(seen.messages, "%s\n", text);
}

static void on_change(uv_timer_t *timer)
{
    ((const struct change *)timer->data)->apply();
}

/* `changes` ends with a zeroed one, and may be NULL. */
static void measure_for(uint64_t duration_ms, struct change *changes)
{
    struct measure_options measure = {.interval_ns = NS_PER_SECOND, .duration_ns = duration_ms * NS_PER_MS};
    watch_add_selector(&measure.watch, TARGET_NAME, "loop", NULL);
    event_specs_parse(&measure.watch.events, "task-clock", NULL);
    assert_int_equal(session_plan(&host.plan, &measure, NULL), 0);
    struct session *session = session_create(&(struct session_options){
        .measure = &measure,
        .hooks = {.sample = on_sample, .interval = on_interval, .message = on_message},
        .loop = &host.loop,
        .command = &(struct child){0},
    });
    VEC(uv_timer_t *) timers = {0};
    for (; changes && changes->apply; changes++) {
        VEC_PUSH(&timers, loop_timer_create(&host.loop, changes));
        uv_timer_start(timers.items[timers.count - 1], on_change, changes->at_ms, 0);
    }

    int status;
    assert_true(session_run(session, &status));
    session_totals(session, &seen.totals);
    session_destroy(session);
    VEC_EACH(timer, &timers)
        loop_handle_destroy(*timer);
    VEC_FREE(&timers);
    measure_options_deinit(&measure);
}

static const struct vm_snapshot *interval(size_t index)
{
    assert_true(index < seen.intervals.vms.count);
    return &seen.intervals.vms.items[index];
}

static void ticks_keep_to_a_grid_and_the_last_ends_the_run(void **state)
{
    (void)state;
    host.facts_take_ms = 40;
    host.readings_take_ms = 130;
    measure_for(3500, NULL);
    ASSERT_TIMES(&seen.read_ms, 40, 1040, 2040, 3040, 3540);
    ASSERT_TIMES(&seen.shown_ms, 170, 1170, 2170, 3170, 3670);
    assert_int_equal(seen.totals.vms.items[0].host.vcpu_run_ns, 2100 * NS_PER_MS);
    assert_int_equal(seen.totals.vms.items[0].host.vcpu_timeslices, 3500);
    assert_int_equal(seen.totals.vms.items[0].targets.items[0].cpu_ns, 3500 * NS_PER_MS);
    assert_string_equal(seen.messages, "");
}

static void answer_late(void)
{
    host.readings_take_ms = 700;
}

static void answer_at_once(void)
{
    host.readings_take_ms = 0;
}

static void a_late_agent_gives_a_null_interval_and_loses_nothing(void **state)
{
    (void)state;
    measure_for(4000, (struct change[]){{1500, answer_late}, {2100, answer_at_once}, {0}});
    ASSERT_TIMES(&seen.shown_ms, 0, 1000, 2500, 3000, 4000);
    assert_int_equal(interval(1)->targets.items[0].incomplete, INCOMPLETE_AGENT_LATE);
    assert_int_equal(interval(1)->targets.items[0].cpu_ns, UNMEASURED);
    assert_int_equal(interval(2)->targets.items[0].cpu_ns, 2000 * NS_PER_MS);
    assert_int_equal(seen.totals.vms.items[0].targets.items[0].cpu_ns, 4000 * NS_PER_MS);
}

static void stop_the_collector_for_a_while(void)
{
    simulated_ns += 2700 * NS_PER_MS;
    uv_update_time(&host.loop);
}

static void missed_ticks_are_not_made_up_for(void **state)
{
    (void)state;
    measure_for(6000, (struct change[]){{1500, stop_the_collector_for_a_while}, {0}});
    ASSERT_TIMES(&seen.read_ms, 0, 1000, 4200, 5000, 6000);
    assert_int_equal(interval(1)->agent, AGENT_CONNECTED);
}

static void lose_the_vpmu_and_reconnect(void)
{
    simulated_host_set_facts("vm-enable-pmu-off");
    host.takes_ms[REQUEST_PROBE_HOST] = 3000;
    stop_agent();
}

static void a_slow_probe_of_the_host_holds_up_no_tick(void **state)
{
    (void)state;
    measure_for(6000, (struct change[]){{1200, lose_the_vpmu_and_reconnect}, {0}});
    ASSERT_TIMES(&host.asked_ms[REQUEST_PROBE_HOST], 1300);
    ASSERT_TIMES(&seen.shown_ms, 0, 1000, 2000, 3000, 4000, 5000, 6000);
    assert_int_equal(interval(2)->host.vcpu_run_ns, 600 * NS_PER_MS);
    assert_int_equal(interval(2)->vpmu.status, VPMU_ABSENT);
    assert_string_not_equal(interval(2)->vpmu.reason, "host-pmu-disabled");
    assert_string_equal(interval(5)->vpmu.reason, "host-pmu-disabled");
}

static void hang_in_scans(void)
{
    host.takes_ms[REQUEST_SCAN] = NEVER_MS;
}

static void a_scan_that_hangs_holds_up_no_tick(void **state)
{
    (void)state;
    measure_for(4000, (struct change[]){{500, hang_in_scans}, {0}});
    ASSERT_TIMES(&seen.shown_ms, 0, 1000, 2000, 3000, 4000);
    assert_int_equal(seen.totals.vms.items[0].host.vcpu_run_ns, 2400 * NS_PER_MS);
}

static void fail_in_scans(void)
{
    host.fails_with[REQUEST_SCAN] = EMFILE;
}

static void a_shortage_in_a_scan_does_not_end_the_run(void **state)
{
    (void)state;
    measure_for(4000, (struct change[]){{500, fail_in_scans}, {0}});
    assert_int_equal(seen.intervals.vms.count, 4);
    assert_string_equal(seen.messages, "new VMs are not noticed for now: simulated: Too many open files\n");
}

static void times_are_null_during_a_shortage_and_come_back(void **state)
{
    (void)state;
    const enum request_kind kind = REQUEST_SURVEY_THREADS;
    host.fails_with[kind] = ENOMEM;
    host.fails_until_ms[kind] = 8500;
    measure_for(20000, NULL);
    /* The delay doubles from 100 ms, and each attempt is made at the next tick. */
    ASSERT_TIMES(&host.asked_ms[kind], 0, 1000, 2000, 3000, 4000, 6000, 10000, 11000, 16000);
    for (size_t i = 0; i < 20; i++) {
        assert_true(interval(i)->has_host);
        assert_int_equal(interval(i)->host.vcpu_run_ns, i < 10 ? UNMEASURED : 600 * NS_PER_MS);
    }
    assert_int_equal(seen.totals.vms.items[0].host.vcpu_run_ns, 6000 * NS_PER_MS);
    assert_int_equal(vm_snapshot_timed_ns(seen.totals.vms.items), 10000 * NS_PER_MS);
    assert_non_null(strstr(seen.messages, "will be tried again"));
    assert_int_equal(strchr(seen.messages, '\n')[1], '\0');
}

static void an_absent_agent_is_dialled_ever_less_often(void **state)
{
    (void)state;
    host.fails_with[REQUEST_DIAL_VM] = ECONNRESET;
    host.fails_until_ms[REQUEST_DIAL_VM] = 10000;
    measure_for(20000, (struct change[]){{15000, stop_agent}, {0}});
    /* A connection that has lasted starts the delays afresh. */
    ASSERT_TIMES(&host.asked_ms[REQUEST_DIAL_VM], 0, 100, 300, 700, 1500, 3100, 6100, 9100, 12100, 15100);
    assert_int_equal(interval(11)->agent, AGENT_UNREACHABLE);
    assert_int_equal(interval(12)->agent, AGENT_CONNECTED);
}

static void an_agent_that_refuses_is_left_alone_for_longer(void **state)
{
    (void)state;
    host.refuses = true;
    measure_for(100000, NULL);
    ASSERT_TIMES(&host.asked_ms[REQUEST_DIAL_VM], 0, 1000, 3000, 7000, 15000, 31000, 61000, 91000);
    assert_int_equal(interval(99)->agent, AGENT_REFUSED);
}

static void freeze(void)
{
    host.is_frozen = true;
}

static void thaw(void)
{
    host.is_frozen = false;
}

static void a_silent_agent_is_lost_and_then_found(void **state)
{
    (void)state;
    measure_for(10000, (struct change[]){{2200, freeze}, {7550, thaw}, {0}});
    ASSERT_TIMES(&host.asked_ms[REQUEST_DIAL_VM], 0, 7600);
    assert_int_equal(interval(6)->agent, AGENT_CONNECTED);
    assert_int_equal(interval(7)->targets.items[0].incomplete, INCOMPLETE_LINK_LOST);
    assert_int_equal(interval(8)->targets.items[0].cpu_ns, 1000 * NS_PER_MS);
}

static void a_starved_agent_is_waited_for_at_both_ends(void **state)
{
    (void)state;
    host.watch_takes_ms = 12000;
    host.readings_take_ms = 7000;
    /* It answers no heartbeat while it attaches, nor while it reads. */
    measure_for(1000, (struct change[]){{100, freeze}, {11900, thaw}, {13100, freeze}, {0}});
    ASSERT_TIMES(&host.asked_ms[REQUEST_DIAL_VM], 0);
    ASSERT_TIMES(&seen.read_ms, 12000, 13000);
    assert_int_equal(seen.totals.vms.items[0].targets.items[0].incomplete, INCOMPLETE_NONE);
    assert_int_not_equal(seen.totals.vms.items[0].targets.items[0].cpu_ns, UNMEASURED);
    assert_string_equal(seen.messages,
                        "web1: the agent is slow to attach; waiting for up to 24 more seconds\n");
}

static void an_agent_that_never_attaches_is_not_waited_for_for_ever(void **state)
{
    (void)state;
    host.watch_takes_ms = NEVER_MS;
    measure_for(1000, NULL);
    ASSERT_TIMES(&seen.shown_ms, 30000, 31000);
    assert_non_null(strstr(seen.messages, "starting without it"));
}

static void an_agent_that_says_no_hello_gets_no_more_time(void **state)
{
    (void)state;
    host.is_frozen = true;
    measure_for(1000, NULL);
    ASSERT_TIMES(&seen.shown_ms, 5500, 6500);
}

static void free_the_counters(void)
{
    simulated_host_set_facts("amd-zen4");
}

static void a_busy_vpmu_is_probed_again_sooner_than_a_working_one(void **state)
{
    (void)state;
    simulated_host_set_facts("never-scheduled");
    measure_for(160000, (struct change[]){{25000, free_the_counters}, {0}});
    ASSERT_TIMES(&host.probed_ms, 0, 10000, 20000, 30000, 90000, 150000);
    assert_int_equal(interval(28)->vpmu.status, VPMU_BUSY);
    assert_int_equal(interval(30)->vpmu.status, VPMU_WORKING);
}

static void a_probe_that_is_never_answered_is_given_up_and_repeated(void **state)
{
    (void)state;
    host.facts_take_ms = NEVER_MS;
    measure_for(45000, NULL);
    ASSERT_TIMES(&host.probed_ms, 0, 30000, 60000);
    /* Counting begins once the probe is given up. */
    assert_int_equal(seen.read_ms.items[0], 20000);
    assert_int_equal(interval(20)->targets.items[0].cpu_ns, 1000 * NS_PER_MS);
    assert_int_equal(interval(20)->vpmu.status, VPMU_UNKNOWN);
}

static int set_up(void **state)
{
    (void)state;
    simulated_host_init("amd-zen4");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    simulated_host_deinit();
    VEC_FREE(&seen.read_ms);
    VEC_FREE(&seen.shown_ms);
    snapshot_deinit(&seen.intervals);
    snapshot_deinit(&seen.totals);
    seen.messages[0] = '\0';
    return 0;
}

#define SIMULATED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIMULATED(ticks_keep_to_a_grid_and_the_last_ends_the_run),
        SIMULATED(a_late_agent_gives_a_null_interval_and_loses_nothing),
        SIMULATED(missed_ticks_are_not_made_up_for),
        SIMULATED(a_slow_probe_of_the_host_holds_up_no_tick),
        SIMULATED(a_scan_that_hangs_holds_up_no_tick),
        SIMULATED(a_shortage_in_a_scan_does_not_end_the_run),
        SIMULATED(times_are_null_during_a_shortage_and_come_back),
        SIMULATED(an_absent_agent_is_dialled_ever_less_often),
        SIMULATED(an_agent_that_refuses_is_left_alone_for_longer),
        SIMULATED(a_silent_agent_is_lost_and_then_found),
        SIMULATED(a_starved_agent_is_waited_for_at_both_ends),
        SIMULATED(an_agent_that_never_attaches_is_not_waited_for_for_ever),
        SIMULATED(an_agent_that_says_no_hello_gets_no_more_time),
        SIMULATED(a_busy_vpmu_is_probed_again_sooner_than_a_working_one),
        SIMULATED(a_probe_that_is_never_answered_is_given_up_and_repeated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
