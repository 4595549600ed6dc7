/* From context switches in a guest, over the wire, to exits placed on the host. */
#include "base/text.h"
#include "collect/exits/join.h"
#include "support/random.h"
#include "support/unit.h"
#include "timeline/spans.h"
#include "wire/timeline_codec.h"

#define OFFSET_NS (1000 * NS_PER_SECOND)

enum {
    PID_IDLE,
    PID_OTHER,
    PID_TARGET,
    PID_COUNT,
    ERROR_NS = 5000,
    CPUS = 2,
};

/* Each process causes exits of one reason, whose index is its pid, so a misplaced exit shows. */
static const char *const reason_names[PID_COUNT] = {"hlt", "msr", "cpuid"};

struct world {
    struct watch watch;
    struct spans spans;
    struct clock_fit clock;
    struct join join;
    struct exits reading;
};

static uint32_t owner_of(void *context, uint32_t pid, struct timeline *timeline)
{
    (void)context;
    if (pid != PID_TARGET)
        return pid == PID_IDLE ? OWNER_IDLE : OWNER_OTHER;
    if (timeline->targets.count == 0)
        (void)VEC_ADD(&timeline->targets);
    return OWNER_FIRST_TARGET;
}

static uint32_t cpu_of(void *context, uint32_t tid)
{
    (void)context;
    return tid < CPUS ? tid : JOIN_NO_CPU;
}

static int set_up(void **state)
{
    struct world *world = NEW(struct world);
    assert_int_equal(watch_add_selector(&world->watch, TARGET_NAME, "nginx", NULL), 0);
    world->spans.owner_of = owner_of;
    for (uint32_t cpu = 0; cpu < CPUS; cpu++)
        spans_add_cpu(&world->spans, cpu, 0);
    for (size_t i = 0; i < PID_COUNT; i++)
        text_copy(VEC_ADD(&world->reading.reasons)->name, EXIT_NAME_SIZE, reason_names[i]);
    *state = world;
    return 0;
}

static int tear_down(void **state)
{
    struct world *world = *state;
    watch_deinit(&world->watch);
    spans_deinit(&world->spans);
    join_deinit(&world->join);
    exits_deinit(&world->reading);
    free(world);
    return 0;
}

static void see_exit(struct world *world, uint32_t tid, uint64_t guest_ns, uint32_t reason)
{
    join_add_exit(&world->join, &(struct single_exit){guest_ns + OFFSET_NS, tid, reason});
}

static void count_exit(struct world *world, uint32_t tid, uint64_t guest_ns, uint32_t reason)
{
    see_exit(world, tid, guest_ns, reason);
    world->reading.reasons.items[reason].count++;
    world->reading.total++;
}

/* The middle of the clock's bounds is off by most of its error. */
static void align(struct world *world, uint64_t guest_ns)
{
    struct clock_bounds offset = {OFFSET_NS - ERROR_NS / 5, OFFSET_NS + 9 * ERROR_NS / 5};
    assert_true(clock_fit_add(&world->clock, (struct clock_sample){guest_ns + OFFSET_NS, offset}));
}

static void deliver(struct world *world, uint64_t guest_ns)
{
    byte_vec bytes = {0};
    struct timeline timeline = {0};
    spans_finish(&world->spans, guest_ns);
    timeline_encode(&world->spans.timeline, &bytes);
    spans_restart(&world->spans);
    assert_in_range(bytes.count, 1, WIRE_BODY_MAX);
    assert_int_equal(timeline_decode(wire_bytes_of(&bytes), &world->watch, &timeline, NULL), 0);
    align(world, guest_ns);
    join_place(&world->join, &(struct join_input){&timeline, &world->clock, cpu_of, NULL});
    timeline_deinit(&timeline);
    VEC_FREE(&bytes);
}

static uint64_t of_target(const struct exits *exits, const char *reason)
{
    const struct target_exits *target = exits_find_target(exits, "nginx");
    const struct exit_reason *found = target ? exit_reasons_find(&target->reasons, reason) : NULL;
    return found ? found->count : 0;
}

static void no_exit_is_misplaced_and_few_are_uncertain(void **state)
{
    struct world *world = *state;
    struct random random = random_seeded(3);
    uint32_t running[CPUS] = {PID_IDLE, PID_TARGET};
    uint64_t now_ns = 0, uncertain = 0;
    align(world, 0);
    for (int tick = 0; tick < 20; tick++) {
        for (int step = 0; step < 20000; step++) {
            uint32_t cpu = random_below(&random, CPUS), next = random_below(&random, PID_COUNT);
            now_ns += 1 + random_below(&random, 10000);
            if (random_chance(&random, 0.99)) {
                count_exit(world, cpu, now_ns, running[cpu]);
                continue;
            }
            spans_switch(&world->spans, cpu, now_ns, running[cpu], next);
            running[cpu] = next;
        }
        join_cut(&world->join, now_ns + OFFSET_NS);
        deliver(world, now_ns += 50000);
        const struct exits *exits = join_finish(&world->join, &world->reading, NULL);
        const struct exit_reason *reasons = exits->reasons.items;

        assert_int_equal(of_target(exits, "hlt") + of_target(exits, "msr"), 0);
        assert_in_range(of_target(exits, "cpuid"), reasons[PID_TARGET].count * 0.95,
                        reasons[PID_TARGET].count);
        assert_in_range(exits->idle, reasons[PID_IDLE].count * 0.95, reasons[PID_IDLE].count);
        assert_in_range(exits->other, reasons[PID_OTHER].count * 0.95, reasons[PID_OTHER].count);
        assert_true(exits_uncertain(exits) > uncertain);
        assert_in_range(exits->clock_error_ns, ERROR_NS, 2 * ERROR_NS);
        uncertain = exits_uncertain(exits);
    }
}

static void an_exit_belongs_to_the_reading_that_counts_it(void **state)
{
    struct world *world = *state;
    spans_switch(&world->spans, 0, 1, PID_IDLE, PID_TARGET);
    count_exit(world, 0, 1 * NS_PER_MS, PID_TARGET);
    join_cut(&world->join, 2 * NS_PER_MS + OFFSET_NS);
    see_exit(world, 0, 3 * NS_PER_MS, PID_TARGET);
    deliver(world, 4 * NS_PER_MS);
    assert_int_equal(of_target(join_finish(&world->join, &world->reading, NULL), "cpuid"), 1);

    /* The second is counted now. So is a third, whose timeline comes too late for it. */
    world->reading.reasons.items[PID_TARGET].count++;
    world->reading.total++;
    count_exit(world, 0, 5 * NS_PER_MS, PID_TARGET);
    join_cut(&world->join, 6 * NS_PER_MS + OFFSET_NS);
    assert_int_equal(of_target(join_finish(&world->join, &world->reading, NULL), "cpuid"), 2);

    /* One that no reading counts is never placed. */
    see_exit(world, 0, 7 * NS_PER_MS, PID_TARGET);
    deliver(world, 8 * NS_PER_MS);
    const struct exits *exits = join_finish(&world->join, &world->reading, NULL);
    assert_int_equal(of_target(exits, "cpuid"), 2);
    assert_int_equal(exits_uncertain(exits), 1);
}

static void what_is_not_known_stays_uncertain(void **state)
{
    struct world *world = *state;
    spans_switch(&world->spans, 0, 1, PID_IDLE, PID_TARGET);
    spans_gap(&world->spans, 0);
    count_exit(world, 0, 1 * NS_PER_MS, PID_TARGET);
    spans_switch(&world->spans, 0, 2 * NS_PER_MS, PID_TARGET, PID_OTHER);
    count_exit(world, 1, 3 * NS_PER_MS, PID_TARGET); /* a CPU that has never switched */
    count_exit(world, 9, 3 * NS_PER_MS, PID_TARGET); /* a thread of no known CPU */
    count_exit(world, 0, 3 * NS_PER_MS, PID_OTHER);
    deliver(world, 4 * NS_PER_MS);
    const struct exits *exits = join_finish(&world->join, &world->reading, NULL);
    assert_int_equal(exits->other, 1);
    assert_int_equal(exits_uncertain(exits), 3);
}

static void a_target_that_is_no_longer_shown_counts_as_other(void **state)
{
    struct world *world = *state;
    spans_switch(&world->spans, 0, 1, PID_IDLE, PID_TARGET);
    count_exit(world, 0, 1 * NS_PER_MS, PID_TARGET);
    deliver(world, 2 * NS_PER_MS);
    struct target_reading newcomer = {.name = "redis"};
    struct guest_reading guest = {.targets = {&newcomer, 1, 1}};
    const struct exits *exits = join_finish(&world->join, &world->reading, &guest);
    assert_non_null(exits_find_target(exits, "redis"));
    assert_int_equal(of_target(exits, "cpuid"), 0);
    assert_int_equal(exits->other, 1);
}

static void the_buffers_of_both_sides_are_bounded(void **state)
{
    struct world *world = *state;
    uint64_t now_ns = 0;
    align(world, 0);
    for (uint32_t i = 0; i < 2 * JOIN_EXITS_MAX; i++) {
        spans_switch(&world->spans, 0, now_ns += 100000, i % 2 + 1, (i + 1) % 2 + 1);
        count_exit(world, 0, now_ns + 50000, (i + 1) % 2 + 1);
    }
    assert_int_equal(world->join.waiting.count, JOIN_EXITS_MAX);
    deliver(world, now_ns + 100000);
    const struct exits *exits = join_finish(&world->join, &world->reading, NULL);
    assert_in_range(of_target(exits, "cpuid"), TIMELINE_SPANS_MAX / 2 - CPUS, TIMELINE_SPANS_MAX / 2);
    assert_int_equal(of_target(exits, "msr"), 0);
}

static void a_damaged_timeline_is_refused_or_is_sound(void **state)
{
    struct world *world = *state;
    struct random random = random_seeded(4);
    for (uint32_t i = 1; i < 12; i++)
        spans_switch(&world->spans, i % CPUS, i * NS_PER_MS, i % PID_COUNT, (i + 1) % PID_COUNT);
    align(world, 0);
    size_t refused = 0;
    for (int round = 0; round < 5000; round++) {
        byte_vec bytes = {0};
        struct timeline timeline = {0};
        timeline_encode(&world->spans.timeline, &bytes);
        bytes.items[random_below(&random, bytes.count)] = (uint8_t)random_next(&random);
        count_exit(world, 0, random_below(&random, 12 * NS_PER_MS), PID_TARGET);
        if (timeline_decode(wire_bytes_of(&bytes), &world->watch, &timeline, NULL) == 0)
            join_place(&world->join, &(struct join_input){&timeline, &world->clock, cpu_of, NULL});
        else
            refused++;
        timeline_deinit(&timeline);
        VEC_FREE(&bytes);
    }
    const struct exits *exits = join_finish(&world->join, &world->reading, NULL);
    assert_in_range(refused, 500, 4500);
    assert_in_range(exits->idle + exits->other + of_target(exits, "cpuid"), 1, exits->total);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(no_exit_is_misplaced_and_few_are_uncertain, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_exit_belongs_to_the_reading_that_counts_it, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_is_not_known_stays_uncertain, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_target_that_is_no_longer_shown_counts_as_other, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_buffers_of_both_sides_are_bounded, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_damaged_timeline_is_refused_or_is_sound, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
