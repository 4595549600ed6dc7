/* The arithmetic of shared counting and of a target's time, and reading the kernel's types. */
#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/pressure.h"
#include "base/text.h"
#include "count/bpf/tally.h"
#include "count/times/split.h"
#include "perf/kernel_types.h"
#include "support/random.h"
#include "support/unit.h"

#define MS NS_PER_MS

struct sampled_run {
    uint64_t words[SHARED_COUNTERS + SHARED_HARDWARE_WORDS], truth;
};

/* `weight` is 0 for a stretch that is skipped. */
static void add_stretch(struct sampled_run *run, uint64_t weight, uint64_t ns, uint64_t count)
{
    uint64_t *words = run->words, *counter = words + SHARED_COUNTERS;
    run->truth += count;
    words[SHARED_CPU_NS] += ns;
    if (!weight) {
        words[SHARED_SKIPPED]++;
        words[SHARED_SKIPPED_NS] += ns;
        return;
    }
    words[SHARED_EXTRA_STRETCHES] += weight - 1;
    words[SHARED_EXTRA_NS] += (weight - 1) * ns;
    words[SHARED_EXTRA_SQUARES] += (weight - 1) * (ns * ns / SHARED_PRODUCT_UNIT);
    counter[SHARED_RAW] += count;
    counter[SHARED_EXTRA] += (weight - 1) * count;
    counter[SHARED_EXTRA_PRODUCTS] += (weight - 1) * (ns * count / SHARED_PRODUCT_UNIT);
}

static double error_of_estimate(struct sampled_run *run)
{
    struct reading total = {0};
    tally_fold_hardware(&(struct tally){.words = run->words}, SHARED_COUNTERS, &total);
    assert_true(total.running_ns < total.enabled_ns / 4);
    return fabs((double)total.scaled / (double)run->truth - 1);
}

/* Busy phases, of which one stretch in 20 is read, alternate with quiet ones that count ten times as fast. */
static void an_estimate_is_not_biased_by_phases_of_load(void **state)
{
    (void)state;
    struct random random = random_seeded(3);
    struct sampled_run run = {0};
    for (int block = 0; block < 4000; block++) {
        uint64_t weight = block % 100 < 50 ? 20 : 1, choice = random_below(&random, weight);
        for (uint64_t i = 0; i < weight; i++) {
            uint64_t ns = random_between(&random, 20000, 40000);
            add_stretch(&run, i == choice ? weight : 0, ns, ns * (weight == 1 ? 10 : 1 + i % 2));
        }
    }
    assert_true(error_of_estimate(&run) < 0.02);
}

static void a_small_sample_is_enough_for_counts_by_request_or_by_time(void **state)
{
    (void)state;
    struct random random = random_seeded(4);
    struct sampled_run by_request = {0}, by_time = {0};
    for (int block = 0; block < 60; block++) {
        for (uint64_t i = 0, choice = random_below(&random, 20); i < 20; i++) {
            uint64_t ns = i % 4 ? 30000 : 600000;
            add_stretch(&by_request, i == choice ? 20 : 0, ns, 30000);
            add_stretch(&by_time, i == choice ? 20 : 0, ns, 3 * ns);
        }
    }
    assert_true(error_of_estimate(&by_request) < 0.001);
    assert_true(error_of_estimate(&by_time) < 0.001);
}

static void a_counter_that_was_never_read_gives_no_count(void **state)
{
    (void)state;
    uint64_t words[SHARED_COUNTERS + SHARED_HARDWARE_WORDS] = {
        [SHARED_CPU_NS] = MS, [SHARED_SKIPPED_NS] = MS};
    struct reading total = {0};
    tally_fold_hardware(&(struct tally){.words = words}, SHARED_COUNTERS, &total);
    assert_true(total.running_ns == 0 && total.unscheduled_ns == MS);
}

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
                                       random_below(&random, 100 * MS), 0};
        machine.least_running_steal_ns = random_below(&random, machine.steal_ns + 1);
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
                          &machine.least_running_steal_ns,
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

static void known_situations_are_split_rightly(void **state)
{
    (void)state;
    /* Half is stolen, whether or not the scheduler knows. */
    EXPECT("500 500 0 0", OF(1000, 500, 0, 0), OF(1000, 1000, 500, 500), OF(0, 0));
    EXPECT("500 ~500 0 0", OF(1000, 1000, 0, 0), OF(1000, 1000, 500, 500), OF(0, 0));
    /* The steal of an idle vCPU that wakes is not taken from a thread's running time. */
    EXPECT("50 0 0 0", OF(50, 50, 0, 0), OF(1000, 60, 300, 0), OF(0, 0));
    /* Four threads on one CPU under a quota of 30%, and one thread that also waits behind another process. */
    EXPECT("300 0 900 2800", OF(300, 300, 3700, 0), OF(1000, 300, 0, 0), OF(700, 300));
    EXPECT("200 0 300 500", OF(200, 200, 800, 0), OF(1000, 1000, 0, 0), OF(500, 200));
    EXPECT("400 -1 -1 -1", OF(400, UNMEASURED, UNMEASURED, 0), OF(1000, 400, UNMEASURED, 0), OF(0, 0));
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

/* Linux has laid these out in the same way since before it had BTF. */
static void members_are_found_in_the_running_kernel(void **state)
{
    (void)state;
    struct kernel_member members[] = {{.type = "list_head", .name = "prev"},
                                      {.type = "qstr", .name = "len"},
                                      {.type = "list_head", .name = "pid"},
                                      {.type = "no_such_type", .name = "next"}};
    kernel_types_find("/dev/null", members, ARRAY_COUNT(members));
    assert_false(members[0].found);
    if (access(KERNEL_TYPES_PATH, R_OK) < 0) {
        print_message("this kernel has no BTF\n");
        skip();
    }
    kernel_types_find(KERNEL_TYPES_PATH, members, ARRAY_COUNT(members));
    assert_true(members[0].found && members[0].bit_offset == 64);
    assert_true(members[1].found && members[1].bit_offset == 32);
    assert_false(members[2].found || members[3].found);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_estimate_is_not_biased_by_phases_of_load),
        cmocka_unit_test(a_small_sample_is_enough_for_counts_by_request_or_by_time),
        cmocka_unit_test(a_counter_that_was_never_read_gives_no_count),
        cmocka_unit_test(the_parts_of_time_only_rise_and_add_up),
        cmocka_unit_test(known_situations_are_split_rightly),
        cmocka_unit_test(pressure_never_cuts_a_real_wait),
        cmocka_unit_test(members_are_found_in_the_running_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
