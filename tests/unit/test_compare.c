#include "support/unit.h"

#include "analysis/diff/cause.h"
#include "analysis/merge/merge.h"
#include "tools/simulation.h"

struct runs {
    struct summary summaries[SIDES];
    struct comparison comparison;
};

static void summarise(struct summary *summary, struct simulation_options options, size_t seconds)
{
    struct simulation simulation;
    simulation_init(&simulation, options);
    struct merge *merge = merge_create(true);
    for (size_t tick = 0; tick <= seconds; tick++)
        summary_add(summary, merge_add(merge, simulation_next(&simulation)));
    merge_totals(merge, &summary->totals);
    merge_destroy(merge);
    simulation_deinit(&simulation);
}

static void runs_init(struct runs *runs, struct simulation_options before, struct simulation_options after,
                      size_t seconds)
{
    *runs = (struct runs){0};
    after.seed = before.seed + 1000000;
    summarise(&runs->summaries[BEFORE], before, seconds);
    summarise(&runs->summaries[AFTER], after, seconds);
    comparison_init(&runs->comparison, runs->summaries);
}

static void runs_deinit(struct runs *runs)
{
    comparison_deinit(&runs->comparison);
    summary_deinit(&runs->summaries[BEFORE]);
    summary_deinit(&runs->summaries[AFTER]);
}

/* Of the VM that comes first, which is the one that changed, if any did. */
static const char *cause_between(struct simulation_options before, struct simulation_options after,
                                 size_t seconds)
{
    struct runs runs;
    runs_init(&runs, before, after, seconds);
    const char *cause = diff_cause_code(runs.comparison.vms.items[0].attribution.id);
    runs_deinit(&runs);
    return cause;
}

/* Critical values from any table of Student's t. */
static void the_t_distribution_matches_its_tables(void **state)
{
    (void)state;
    static const struct {
        unsigned freedom;
        double t, tail;
    } table[] = {{1, 12.706, 0.05}, {2, 4.303, 0.05},   {3, 5.841, 0.01},  {4, 8.610, 0.001},
                 {9, 2.262, 0.05},  {10, 4.587, 0.001}, {30, 2.750, 0.01}, {120, 1.980, 0.05}};
    for (size_t i = 0; i < ARRAY_COUNT(table); i++)
        assert_float_equal(noise_student_tail(table[i].t, table[i].freedom) / table[i].tail, 1, 0.003);
}

static void noise_is_the_sample_deviation_and_a_sliver_hardly_counts(void **state)
{
    (void)state;
    static const double values[] = {2, 4, 4, 4, 5, 5, 7, 9};
    struct noise noise = {0};
    for (size_t i = 0; i < ARRAY_COUNT(values); i++) {
        assert_int_equal(isnan(noise_deviation(&noise)) != 0, i < 3);
        noise_add(&noise, 1e9 + values[i], 1000);
    }
    assert_float_equal(noise_deviation(&noise), sqrt(32.0 / 7), 1e-5);
    noise_add(&noise, 1e9 + 20, 1);
    noise_add(&noise, NAN, 1000);
    assert_float_equal(noise_deviation(&noise), sqrt(32.0 / 7), 0.01);
}

static void like_runs_are_seldom_said_to_differ(void **state)
{
    (void)state;
    static const struct {
        size_t seconds;
        double noise, stickiness;
    } kinds[] = {{5, 0.3, 0}, {20, 0.3, 0}, {20, 0.05, 0}, {30, 0.3, 0.8}};
    for (size_t kind = 0; kind < ARRAY_COUNT(kinds); kind++) {
        struct simulation_options options = simulation_defaults;
        options.noise = kinds[kind].noise;
        options.stickiness = kinds[kind].stickiness;
        size_t alarms = 0;
        for (int seed = 0; seed < 50; seed++) {
            options.seed = seed;
            alarms += !text_equal(cause_between(options, options, kinds[kind].seconds), "no-change");
        }
        /* 2 or 3 in 100 are expected in the shortest runs and the stickiest. */
        assert_in_range(alarms, 0, 5);
    }
}

static void each_cause_is_found_in_both_directions(void **state)
{
    (void)state;
    static const struct {
        double work, ipc, steal, cpuid;
        const char *cause, *back;
    } cases[] = {
        /* Less work with fewer wake-ups can also be a wait that is not measured. */
        {2, 1, 0.004, 0, "application", "not-enough-evidence"}, /* which has more exits too */
        {1, 1, 0.2, 0, "host-contention", "host-contention"},
        {0.5, 1, 0.2, 0, "host-contention", "host-contention"},
        {3, 1, 0.012, 0, "application", "not-enough-evidence"}, /* more work waits more */
        {1, 1, 0.004, 300000, "exits", "exits"},
        {1, 0.5, 0.004, 0, "not-enough-evidence", "not-enough-evidence"},
        {1.04, 1, 0.004, 0, "no-change", "no-change"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct simulation_options changed = simulation_defaults;
        changed.work = cases[i].work;
        changed.ipc = cases[i].ipc;
        changed.steal = cases[i].steal;
        changed.cpuid = cases[i].cpuid;
        assert_string_equal(cause_between(simulation_defaults, changed, 20), cases[i].cause);
        assert_string_equal(cause_between(changed, simulation_defaults, 20), cases[i].back);
    }
}

static void more_work_on_a_crowded_host_is_the_applications(void **state)
{
    (void)state;
    struct simulation_options before = simulation_defaults;
    before.vms = before.targets = 1;
    before.steal = 0.05;
    struct simulation_options after = before;
    after.work = 2;
    after.steal = 0.1;
    assert_string_equal(cause_between(before, after, 20), "application");
    assert_string_equal(cause_between(after, before, 20), "not-enough-evidence");

    /* Where the host got worse as well, that still does not explain more instructions. */
    after.steal = 0.4;
    struct runs runs;
    runs_init(&runs, before, after, 20);
    assert_int_equal(runs.comparison.vms.items[0].attribution.id, CAUSE_host_contention);
    assert_int_equal(runs.comparison.vms.items[0].targets.items[0].attribution.id, CAUSE_own_work);
    runs_deinit(&runs);
}

static void two_intervals_prove_nothing(void **state)
{
    (void)state;
    struct simulation_options changed = simulation_defaults;
    changed.steal = 0.2;
    assert_string_equal(cause_between(simulation_defaults, changed, 2), "not-enough-evidence");
}

static void without_the_host_only_instructions_or_a_leap_blame_the_application(void **state)
{
    (void)state;
    struct simulation_options before = simulation_defaults;
    before.no_host = 1;
    struct simulation_options after = before;
    after.work = 2;
    assert_string_equal(cause_between(before, after, 20), "application");
    before.no_vpmu = after.no_vpmu = 1;
    assert_string_equal(cause_between(before, after, 20), "not-enough-evidence");
    after.work = 0.1;
    assert_string_equal(cause_between(after, before, 20), "application");
    assert_string_equal(cause_between(before, after, 20), "not-enough-evidence");
}

static void what_one_run_lacks_is_no_change_to_or_from_zero(void **state)
{
    (void)state;
    struct simulation_options after = simulation_defaults;
    after.no_vpmu = after.no_host = 1;
    after.vms = 3;
    struct runs runs;
    runs_init(&runs, simulation_defaults, after, 20);
    const struct vm_comparison *added = &runs.comparison.vms.items[0], *kept = &runs.comparison.vms.items[1];
    assert_null(added->vms[BEFORE]);
    assert_int_equal(kept->attribution.id, NO_CAUSE);
    assert_true(kept->changes.count > 10);
    VEC_EACH(change, &kept->changes)
        if (!text_equal(change->rate.key, "disk_rate")) /* which is the guest's */
            assert_true(isnan(change->values[AFTER]) && change->status == CHANGE_NOT_COMPARABLE);
    runs_deinit(&runs);
}

static void a_busy_name_that_only_one_run_has_among_its_top_is_a_change(void **state)
{
    (void)state;
    static const struct {
        enum target_kind kind;
        uint64_t cpu_ns;
        enum cause_id cause;
    } cases[] = {
        {TARGET_TOP, 20 * NS_PER_SECOND, CAUSE_own_work},
        {TARGET_TOP, 5 * NS_PER_SECOND, NO_CAUSE},   /* it may have been just outside the top before */
        {TARGET_NAME, 20 * NS_PER_SECOND, NO_CAUSE}, /* it was not watched before */
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct runs runs;
        runs_init(&runs, simulation_defaults, simulation_defaults, 20);
        comparison_deinit(&runs.comparison);
        for (enum side side = BEFORE; side < SIDES; side++)
            VEC_EACH(target, &runs.summaries[side].totals.vms.items[0].targets)
                target->kind = TARGET_TOP;
        VEC_PUSH(&runs.summaries[AFTER].totals.vms.items[0].targets,
                 ((struct target_snapshot){.name = "new", .kind = cases[i].kind, .cpu_ns = cases[i].cpu_ns}));
        comparison_init(&runs.comparison, runs.summaries);
        assert_int_equal(runs.comparison.vms.items[0].attribution.id, cases[i].cause);
        runs_deinit(&runs);
    }
}

static void a_name_that_was_in_the_top_for_part_of_one_run_is_not_called_unchanged(void **state)
{
    (void)state;
    struct runs runs;
    runs_init(&runs, simulation_defaults, simulation_defaults, 20);
    comparison_deinit(&runs.comparison);
    for (enum side side = BEFORE; side < SIDES; side++) {
        struct target_snapshot *target = runs.summaries[side].totals.vms.items[0].targets.items;
        uint64_t part = side == BEFORE ? 4 : 1;
        target->kind = TARGET_TOP;
        target->span_ns /= part;
        target->cpu_ns /= part;
        VEC_EACH(event, &target->events)
            event->count.value /= part;
    }
    comparison_init(&runs.comparison, runs.summaries);
    const struct vm_comparison *vm = runs.comparison.vms.items;
    assert_int_equal(vm->attribution.id, CAUSE_not_enough_evidence);
    assert_non_null(strstr(vm->targets.items[0].attribution.explanation, "more of one run"));
    runs_deinit(&runs);
}

static void vms_are_paired_by_id_then_by_name(void **state)
{
    (void)state;
    struct summary summaries[SIDES] = {0};
    static const struct vm_identity identities[SIDES][3] = {
        {{.name = "a", .id = "1"}, {.name = "b", .id = "2"}, {.name = "c", .id = "3"}},
        {{.name = "b", .id = "1"}, {.name = "c", .id = "9"}, {.name = "d", .id = "8"}},
    };
    for (enum side side = BEFORE; side < SIDES; side++)
        for (size_t i = 0; i < 3; i++)
            VEC_ADD(&summaries[side].totals.vms)->vm = identities[side][i];
    struct comparison comparison;
    comparison_init(&comparison, summaries);
    char pairs[64] = "";
    VEC_EACH(vm, &comparison.vms)
        TEXT_APPEND(pairs, "[%s>%s]", vm->vms[BEFORE] ? vm->vms[BEFORE]->vm.id : "",
                    vm->vms[AFTER] ? vm->vms[AFTER]->vm.id : "");
    assert_int_equal(comparison.vms.count, 4);
    assert_true(strstr(pairs, "[1>1]") && strstr(pairs, "[3>9]") && strstr(pairs, "[2>]") &&
                strstr(pairs, "[>8]"));
    comparison_deinit(&comparison);
    summary_deinit(&summaries[BEFORE]);
    summary_deinit(&summaries[AFTER]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_t_distribution_matches_its_tables),
        cmocka_unit_test(noise_is_the_sample_deviation_and_a_sliver_hardly_counts),
        cmocka_unit_test(like_runs_are_seldom_said_to_differ),
        cmocka_unit_test(each_cause_is_found_in_both_directions),
        cmocka_unit_test(more_work_on_a_crowded_host_is_the_applications),
        cmocka_unit_test(two_intervals_prove_nothing),
        cmocka_unit_test(without_the_host_only_instructions_or_a_leap_blame_the_application),
        cmocka_unit_test(what_one_run_lacks_is_no_change_to_or_from_zero),
        cmocka_unit_test(a_busy_name_that_only_one_run_has_among_its_top_is_a_change),
        cmocka_unit_test(a_name_that_was_in_the_top_for_part_of_one_run_is_not_called_unchanged),
        cmocka_unit_test(vms_are_paired_by_id_then_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
