#include "support/unit.h"

#include "analysis/suspect.h"
#include "base/clock.h"
#include "base/text.h"

static const struct vpmu_state working = {.status = VPMU_WORKING};
static const struct vpmu_state miscounting = {.status = VPMU_MISCOUNTING};

static struct count *add(event_count_vec *events, const char *name, uint64_t value, uint64_t ns)
{
    struct event_count *event = VEC_ADD(events);
    TEXT_COPY(event->name, name);
    event->meaning = event_name_meaning(name);
    event->count = (struct count){value, EVENT_COUNTED, 1.0, ns, ns, 0};
    return &event->count;
}

static enum event_status status_of(const event_count_vec *events, const char *name)
{
    return event_counts_find(events, name)->count.status;
}

static void lone_counts_are_judged_by_their_cpu_time(void **state)
{
    (void)state;
    static const struct {
        const char *what, *name;
        uint64_t value, cpu_ms;
        bool suspect, doubted;
    } cases[] = {
        {"a dead counter", "instructions", 0, 1000, true, true},
        {"395 for a billion", "instructions", 395, 300, true, true},
        {"the shortest interval", "cycles", 0, 9, true, true},
        {"the kernel's name", "PERF_COUNT_HW_CPU_CYCLES", 0, 1000, true, true},
        {"both modes by name", "cycles:uk", 0, 1000, true, true},
        {"a modifier that is no mode", "cycles:D", 0, 1000, true, true},
        {"no branches", "branches", 0, 1000, true, true},
        {"another name", "cycles/name=ticks/", 0, 1000, true, true},
        {"84 GHz", "cycles:u", 84000000000, 1000, true, true},
        {"5 GHz", "cycles", 5000000000, 1000, false, false},
        {"2^31 in a millisecond", "cache-misses", INT32_MAX, 1, true, true},
        {"a queue of 48 in each cycle", "r0148", 48 * 5000000000, 1000, false, false},
        {"a healthy process", "instructions", 2000000000, 1000, false, false},
        {"four instructions to each exit of 70 us", "instructions", 57000, 1000, false, false},
        {"a fault of 10 ms after another", "instructions", 100 * 2000, 1000, false, false},
        {"steal, with ten ticks in between", "instructions", 10 * 3000, 1000, false, false},
        {"one long system call", "instructions:u", 0, 1000, false, true},
        {"a tickless loop", "cycles:k", 0, 1000, false, true},
        {"too short to tell", "instructions", 0, 2, false, false},
        {"idle", "instructions", 0, 0, false, false},
        {"an event that may be rare", "cache-misses", 0, 1000, false, false},
        {"a software event", "page-faults", 0, 1000, false, false},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct target_snapshot target = {.cpu_ns = cases[i].cpu_ms * NS_PER_MS};
        const struct count *count = add(&target.events, cases[i].name, cases[i].value, target.cpu_ns);
        suspect_mark(&target, &working);
        if ((count->status == EVENT_SUSPECT) != cases[i].suspect ||
            suspect_doubts(&target) != cases[i].doubted)
            fail_msg("%s is misjudged", cases[i].what);
        assert_int_equal(count->value, cases[i].value);
        target_snapshot_deinit(&target);
    }
}

static void only_time_on_a_cpu_and_a_counter_tells(void **state)
{
    (void)state;
    struct target_snapshot idle_guest = {.cpu_ns = NS_PER_MS}, unmeasured = {.cpu_ns = UNMEASURED};
    struct target_snapshot glimpsed = {.cpu_ns = NS_PER_SECOND};
    add(&idle_guest.events, "instructions", 900, NS_PER_SECOND);
    add(&unmeasured.events, "instructions", 0, NS_PER_SECOND);
    *add(&glimpsed.events, "instructions", 0, 0) =
        (struct count){0, EVENT_SCALED, 0.001, NS_PER_SECOND, NS_PER_MS, 0};
    struct target_snapshot *targets[] = {&idle_guest, &unmeasured, &glimpsed};
    for (size_t i = 0; i < ARRAY_COUNT(targets); i++) {
        suspect_mark(targets[i], &working);
        assert_false(suspect_doubts(targets[i]));
        target_snapshot_deinit(targets[i]);
    }
}

static struct target_snapshot mixed_target(uint64_t instructions)
{
    struct target_snapshot target = {.cpu_ns = NS_PER_SECOND};
    static const char *const zeroes[] = {"cache-misses", "instructions:u", "r01c4",    "INST_RETIRED:ANY_P",
                                         "cpu/event=1/", "major-faults",   "msr/smi/", "sched:sched_switch"};
    add(&target.events, "instructions", instructions, NS_PER_SECOND);
    add(&target.events, "cycles", 3000000000, NS_PER_SECOND);
    for (size_t i = 0; i < ARRAY_COUNT(zeroes); i++)
        add(&target.events, zeroes[i], 0, NS_PER_SECOND);
    add(&target.events, "branches", UNMEASURED, 0)->status = EVENT_NOT_SUPPORTED;
    struct process_snapshot *process = VEC_ADD(&target.by_process);
    add(&process->events, "instructions", instructions, NS_PER_SECOND);
    add(&process->events, "major-faults", 0, NS_PER_SECOND);
    return target;
}

static void assert_hardware_marked(const struct target_snapshot *target, enum event_status cycles)
{
    static const char *const marked[] = {"instructions", "cache-misses",       "instructions:u",
                                         "r01c4",        "INST_RETIRED:ANY_P", "cpu/event=1/"};
    static const char *const spared[] = {"major-faults", "msr/smi/", "sched:sched_switch"};
    for (size_t i = 0; i < ARRAY_COUNT(marked); i++)
        assert_int_equal(status_of(&target->events, marked[i]), EVENT_SUSPECT);
    for (size_t i = 0; i < ARRAY_COUNT(spared); i++)
        assert_int_equal(status_of(&target->events, spared[i]), EVENT_COUNTED);
    assert_int_equal(status_of(&target->events, "cycles"), cycles);
    assert_int_equal(status_of(&target->events, "branches"), EVENT_NOT_SUPPORTED);
    assert_int_equal(status_of(&target->by_process.items[0].events, "instructions"), EVENT_SUSPECT);
    assert_int_equal(status_of(&target->by_process.items[0].events, "major-faults"), EVENT_COUNTED);
}

static void a_dead_counter_discredits_the_other_zeroes(void **state)
{
    (void)state;
    struct target_snapshot target = mixed_target(0);
    suspect_mark(&target, &working);
    assert_hardware_marked(&target, EVENT_COUNTED);
    target_snapshot_deinit(&target);
}

static void a_miscounting_vpmu_discredits_all_that_ran(void **state)
{
    (void)state;
    struct target_snapshot target = mixed_target(1000000000), asleep = {0};
    add(&asleep.events, "instructions", 0, 0);
    suspect_mark(&target, &miscounting);
    suspect_mark(&asleep, &miscounting);
    assert_hardware_marked(&target, EVENT_SUSPECT);
    assert_int_equal(status_of(&asleep.events, "instructions"), EVENT_COUNTED);
    target_snapshot_deinit(&target);
    target_snapshot_deinit(&asleep);
}

static void instructions_that_only_kvm_emulated_are_suspect(void **state)
{
    (void)state;
    struct target_snapshot target = mixed_target(200000);
    suspect_mark(&target, &working);
    assert_hardware_marked(&target, EVENT_COUNTED);
    target_snapshot_deinit(&target);
}

static void one_impossible_count_discredits_all_that_ran(void **state)
{
    (void)state;
    struct target_snapshot target = mixed_target(500000000000);
    suspect_mark(&target, &working);
    assert_hardware_marked(&target, EVENT_SUSPECT);
    target_snapshot_deinit(&target);
}

static void an_event_for_another_cpu_is_suspect_by_itself(void **state)
{
    (void)state;
    struct target_snapshot target = mixed_target(1000000000);
    event_counts_find(&target.events, "cache-misses")->is_for_other_cpu = true;
    suspect_mark(&target, &working);
    assert_int_equal(status_of(&target.events, "cache-misses"), EVENT_SUSPECT);
    assert_int_equal(status_of(&target.events, "instructions"), EVENT_COUNTED);
    target_snapshot_deinit(&target);
}

static void the_hosts_counts_are_bounded_too(void **state)
{
    (void)state;
    static const struct {
        uint64_t guest, host;
        bool pmu_miscounts;
        enum event_status status;
    } cases[] = {
        {3000000000, 1000000, false, EVENT_COUNTED},  {0, 3000000000, false, EVENT_COUNTED},
        {84000000000, 1000000, false, EVENT_SUSPECT}, {0, 0, false, EVENT_SUSPECT},
        {3000000000, 1000000, true, EVENT_SUSPECT},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct host_event_count event = {
            .meaning = event_name_meaning("cycles"),
            .guest = {cases[i].guest, EVENT_COUNTED, 1, NS_PER_SECOND, NS_PER_SECOND, 0},
            .host = {cases[i].host, EVENT_COUNTED, 1, NS_PER_SECOND, NS_PER_SECOND, 0},
            .both = {.value = UNMEASURED, .status = EVENT_NOT_COUNTED},
        };
        suspect_mark_host(&(struct host_snapshot){.events = {&event, 1, 1}}, cases[i].pmu_miscounts);
        assert_true(event.guest.status == cases[i].status && event.host.status == cases[i].status);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lone_counts_are_judged_by_their_cpu_time),
        cmocka_unit_test(only_time_on_a_cpu_and_a_counter_tells),
        cmocka_unit_test(a_dead_counter_discredits_the_other_zeroes),
        cmocka_unit_test(a_miscounting_vpmu_discredits_all_that_ran),
        cmocka_unit_test(instructions_that_only_kvm_emulated_are_suspect),
        cmocka_unit_test(one_impossible_count_discredits_all_that_ran),
        cmocka_unit_test(an_event_for_another_cpu_is_suspect_by_itself),
        cmocka_unit_test(the_hosts_counts_are_bounded_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
