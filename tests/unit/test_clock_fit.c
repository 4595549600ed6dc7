#include <math.h>

#include "base/clock.h"
#include "collect/exits/clock_fit.h"
#include "support/random.h"
#include "support/unit.h"

#define PERIOD_NS (200 * NS_PER_MS)
#define START_NS (5000 * NS_PER_SECOND)

/* A guest's clock whose rate is off by `drift`, and swings about that as with temperature. */
struct guest_clock {
    int64_t offset_ns;
    double drift, wander;
};

struct path {
    double delay_ns, jitter_ns; /* each way: a floor, and the mean of an exponential tail */
    double stall_chance;        /* of a further 50 ms */
    double asymmetry;           /* the way back takes this many times as long */
    bool has_beacon;
};

static int64_t true_offset(const struct guest_clock *clock, uint64_t host_ns)
{
    double elapsed = (double)(host_ns - START_NS), swing = 3e9;
    return clock->offset_ns + llround(elapsed * clock->drift + clock->wander * swing * sin(elapsed / swing));
}

static uint64_t guest_time(const struct guest_clock *clock, uint64_t host_ns)
{
    return host_ns - (uint64_t)true_offset(clock, host_ns);
}

static uint64_t one_way(struct random *random, const struct path *path)
{
    double stall = random_chance(random, path->stall_chance) ? 50e6 : 0;
    return (uint64_t)(path->delay_ns - path->jitter_ns * log(1 - random_fraction(random)) + stall);
}

static struct clock_sample observe(struct random *random, const struct guest_clock *clock,
                                   const struct path *path, uint64_t start_ns)
{
    uint64_t middle_ns = start_ns + one_way(random, path);
    uint64_t end_ns = middle_ns + (uint64_t)(path->asymmetry * (double)one_way(random, path));
    if (path->has_beacon)
        return clock_sample_of_beacon(guest_time(clock, start_ns), middle_ns, guest_time(clock, end_ns));
    return clock_sample_of_round_trip(start_ns, guest_time(clock, middle_ns), end_ns);
}

/* Checks the truth against the bounds all along, and returns the worst stated error once it has settled. */
static uint64_t simulate(uint64_t seed, const struct path *path)
{
    struct random random = random_seeded(seed);
    struct guest_clock clock = {
        .offset_ns = random_between(&random, -1000000000000000000, (int64_t)START_NS / 2),
        .drift = (2 * random_fraction(&random) - 1) * 900e-6,
        .wander = random_fraction(&random) * CLOCK_FIT_WANDER,
    };
    struct clock_fit fit = {0};
    uint64_t worst_ns = 0;
    for (uint64_t round = 1; round <= 100; round++) {
        uint64_t now_ns = START_NS + round * PERIOD_NS;
        assert_true(clock_fit_add(&fit, observe(&random, &clock, path, now_ns)));
        for (int i = 0; i < 4; i++) {
            uint64_t when_ns = now_ns - PERIOD_NS + random_below(&random, PERIOD_NS + 20 * NS_PER_MS);
            struct clock_bounds bounds = clock_fit_at(&fit, when_ns);
            int64_t middle_ns = bounds.low_ns + (bounds.high_ns - bounds.low_ns) / 2;
            assert_true((uint64_t)llabs(true_offset(&clock, when_ns) - middle_ns) <=
                        clock_bounds_error_ns(bounds));
            if (round > CLOCK_FIT_SAMPLES)
                worst_ns = MAX(worst_ns, clock_bounds_error_ns(bounds));
        }
    }
    return worst_ns;
}

static void beacons_hold_the_truth_within_microseconds(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++)
        assert_in_range(simulate(seed, &(struct path){1000, 500, 0.02, 1, true}), 1000, 15000);
}

static void round_trips_hold_the_truth_whatever_the_asymmetry(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++) {
        assert_in_range(simulate(seed, &(struct path){30000, 50000, 0.1, 1, false}), 30000, 400000);
        assert_in_range(simulate(seed, &(struct path){30000, 50000, 0.1, 0.01, false}), 15000, 300000);
    }
}

static void a_jump_of_the_guests_clock_starts_a_new_fit(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    struct guest_clock clock = {.offset_ns = 77, .drift = 20e-6};
    const struct path path = {1000, 500, 0, 1, true};
    struct clock_fit fit = {0};
    for (uint64_t round = 0; round < 20; round++) {
        uint64_t now_ns = START_NS + round * PERIOD_NS;
        clock.offset_ns += round == 10 ? 100000 : 0;
        assert_int_equal(clock_fit_add(&fit, observe(&random, &clock, &path, now_ns)), round != 10);
        struct clock_bounds bounds = clock_fit_at(&fit, now_ns);
        assert_true(bounds.low_ns <= true_offset(&clock, now_ns) &&
                    true_offset(&clock, now_ns) <= bounds.high_ns);
    }
}

static void a_guests_lies_leave_the_bounds_in_order(void **state)
{
    (void)state;
    struct random random = random_seeded(2);
    struct clock_fit fit = {0};
    for (uint64_t round = 0; round < 2000; round++) {
        uint64_t one = random_next(&random) >> (2 + random_below(&random, 62));
        uint64_t other = random_next(&random) >> (2 + random_below(&random, 62));
        uint64_t now_ns = START_NS + round * (round % 2 ? 1 : PERIOD_NS);
        clock_fit_add(&fit, clock_sample_of_beacon(MIN(one, other), now_ns, MAX(one, other)));
        struct clock_bounds bounds = clock_fit_at(&fit, START_NS);
        assert_true(bounds.low_ns <= bounds.high_ns);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(beacons_hold_the_truth_within_microseconds),
        cmocka_unit_test(round_trips_hold_the_truth_whatever_the_asymmetry),
        cmocka_unit_test(a_jump_of_the_guests_clock_starts_a_new_fit),
        cmocka_unit_test(a_guests_lies_leave_the_bounds_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
