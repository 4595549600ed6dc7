/* The budget, against loads whose cost is known. */
#include "base/clock.h"

#include "count/budget/budget.h"
#include "count/budget/estimate.h"
#include "support/random.h"
#include "support/unit.h"
#include <math.h>

#define MS NS_PER_MS

/* On one of four CPUs, the work costs `ratio` of the other busy time in the first `heavy_ms` of each cycle.
 */
struct load {
    double ratio;
    uint64_t heavy_ms, cycle_ms;
};

struct outcome {
    double cost_share;
    double heavy_share; /* of the windows' weight, the part that fell into the heavy phase */
    bool in_windows;
};

static bool is_heavy(const struct load *load, uint64_t now_ns)
{
    return now_ns / MS % load->cycle_ms < load->heavy_ms;
}

static struct outcome simulate(struct budget *budget, struct load load, uint64_t seconds)
{
    /* The busy CPUs beside it must not lend it their budget. */
    struct spending each[4];
    spending_vec cpus = {each, ARRAY_COUNT(each), ARRAY_COUNT(each)};
    double cost_ns = 0, weight = 0, heavy_weight = 0;
    uint64_t now_ns = 0;
    while (now_ns < seconds * NS_PER_SECOND) {
        struct window_plan plan =
            budget->in_windows ? budget_plan_window(budget) : (struct window_plan){MS, 0, MS};
        bool heavy = is_heavy(&load, now_ns + plan.offset_ns);
        for (size_t i = 0; i < ARRAY_COUNT(each); i++)
            each[i] = (struct spending){plan.length_ns, 0};
        each[2].cost_ns = heavy ? (uint64_t)((double)plan.length_ns * load.ratio / (1 + load.ratio)) : 0;
        cost_ns += (double)each[2].cost_ns;
        if (budget->in_windows) {
            weight += (double)plan.period_ns;
            heavy_weight += heavy ? (double)plan.period_ns : 0;
            budget_end_window(budget, &cpus, plan.length_ns, plan.period_ns, 100000);
        } else {
            budget_spend(budget, &cpus, MS);
        }
        now_ns += plan.period_ns;
    }
    return (struct outcome){cost_ns / (double)now_ns, weight > 0 ? heavy_weight / weight : 0,
                            budget->in_windows};
}

static struct budget budget_of(double share)
{
    return (struct budget){
        .share = share, .planned_part = 0.4, .shortest_window_ns = MS, .shortest_period_ns = 100 * MS};
}

static void no_load_costs_more_than_the_budget(void **state)
{
    (void)state;
    struct random random = random_seeded(21);
    for (int round = 0; round < 300; round++) {
        struct budget budget = budget_of((double)random_between(&random, 5, 100) / 1000);
        struct load load = {(double)random_between(&random, 1, 3000) / 1000, 0,
                            random_between(&random, 2, 5000)};
        load.heavy_ms = random_between(&random, 1, load.cycle_ms);
        assert_true(simulate(&budget, load, 30).cost_share <= 1.01 * budget.share);
        budget_deinit(&budget);
    }
}

static void work_that_fits_is_never_interrupted(void **state)
{
    (void)state;
    struct budget within = budget_of(0.02), unlimited = budget_of(0);
    struct outcome outcome = simulate(&within, (struct load){0.019, 1, 1}, 20);
    assert_true(!outcome.in_windows && outcome.cost_share > 0.018);
    outcome = simulate(&unlimited, (struct load){3, 1, 1}, 20);
    assert_true(!outcome.in_windows && outcome.cost_share > 0.74);
    budget_deinit(&within);
    budget_deinit(&unlimited);
}

static void windows_end_when_the_load_does(void **state)
{
    (void)state;
    struct budget budget = budget_of(0.02);
    assert_true(simulate(&budget, (struct load){0.4, 1, 1}, 1).in_windows);
    assert_false(simulate(&budget, (struct load){0, 1, 1}, 3).in_windows);
    budget_deinit(&budget);
}

static void a_cycle_in_the_load_does_not_bias_the_windows(void **state)
{
    (void)state;
    static const uint64_t cycles_ms[] = {4, 10, 20, 50, 100, 200, 500, 1000};
    for (size_t i = 0; i < ARRAY_COUNT(cycles_ms); i++) {
        struct budget budget = budget_of(0.02);
        struct outcome outcome = simulate(&budget, (struct load){0.4, cycles_ms[i] / 2, cycles_ms[i]}, 10);
        if (outcome.heavy_share < 0.43 || outcome.heavy_share > 0.57)
            fail_msg("a cycle of %d ms gives %.2f", (int)cycles_ms[i], outcome.heavy_share);
        budget_deinit(&budget);
    }
}

struct phase {
    double switches, ns_each, count_each;
};

/* Samples one slice in a hundred, and returns the error of the estimate for all. They are added to `gap`. */
static double error_for(const struct phase *phases, size_t count, size_t sampled_phases, struct activity gap)
{
    struct random random = random_seeded(22);
    struct estimate estimate = {0};
    double truth = 0;
    for (const struct phase *phase = phases; phase < phases + count; phase++) {
        for (int i = 0; phase < phases + sampled_phases && i < phase->switches; i++)
            if (random_chance(&random, 0.01))
                estimate_add_sample(
                    &estimate,
                    (struct activity){.ns = phase->ns_each * (0.99 + random_fraction(&random) / 50),
                                      .switches = 1},
                    phase->count_each, 100);
        gap.ns += phase->switches * phase->ns_each;
        gap.switches += phase->switches;
        truth += phase->switches * phase->count_each;
    }
    struct reading total = {0};
    estimate_fill_gap(&estimate, (uint64_t)gap.ns, gap, &total);
    return fabs((double)total.scaled / truth - 1);
}

static void a_small_sample_is_enough_for_counts_by_request_or_by_time(void **state)
{
    (void)state;
    const struct phase by_request[] = {{3000, 40e3, 30e3}, {1000, 800e3, 30e3}};
    const struct phase by_time[] = {{3000, 40e3, 80e3}, {1000, 800e3, 1600e3}};
    assert_true(error_for(by_request, 2, 2, (struct activity){0}) < 0.01);
    assert_true(error_for(by_time, 2, 2, (struct activity){0}) < 0.01);
    /* The long slices are not in the sample at all. */
    assert_true(error_for(by_time, 2, 1, (struct activity){0}) < 0.01);
}

static void steal_that_no_window_saw_is_no_work(void **state)
{
    (void)state;
    const struct phase steady[] = {{10000, 35e3, 30e3}};
    assert_true(error_for(steady, 1, 1, (struct activity){.ns = 40e6, .left_steal_ns = 90e6}) < 0.01);
    /* It hit other tasks, or idle time. */
    assert_true(error_for(steady, 1, 1, (struct activity){.left_steal_ns = 90e6}) < 0.01);
    assert_true(error_for(steady, 1, 1, (struct activity){.ns = -20e6, .taken_steal_ns = 30e6}) < 0.01);
    /* A few samples of uneven slices say too little to overrule the time. */
    const struct phase uneven[] = {{300, 100e3, 100e3}, {300, 3000e3, 3000e3}};
    assert_true(error_for(uneven, 2, 2, (struct activity){.left_steal_ns = 200e6, .taken_steal_ns = 200e6}) <
                0.01);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_load_costs_more_than_the_budget),
        cmocka_unit_test(work_that_fits_is_never_interrupted),
        cmocka_unit_test(windows_end_when_the_load_does),
        cmocka_unit_test(a_small_sample_is_enough_for_counts_by_request_or_by_time),
        cmocka_unit_test(steal_that_no_window_saw_is_no_work),
        cmocka_unit_test(a_cycle_in_the_load_does_not_bias_the_windows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
