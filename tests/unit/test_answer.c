/* What holds for every answer. */
#include <math.h>

#include "support/answer_scene.h"
#include "support/random.h"

static void a_guest_that_lies_is_not_believed(void **state)
{
    struct scene *scene = *state;
    uint64_t *claims[] = {&scene->target->cpu_ns,    &scene->target->running_ns, &scene->target->stolen_ns,
                          &scene->target->queued_ns, &scene->target->io_wait_ns, &scene->target->span_ns};
    for (size_t i = 0; i < ARRAY_COUNT(claims); i++) {
        set_times(scene, 500, 100, 0);
        uint64_t truth = *claims[i];
        *claims[i] = 50000 * MS;
        expect_first(scene, CAUSE_not_enough_evidence, "contradict");
        *claims[i] = truth;
    }
    set_times(scene, 900, 0, 0);
    scene->vm->host.vcpu_run_ns = 100 * MS;
    expect_first(scene, CAUSE_not_enough_evidence, "contradict");
    scene->target = NULL;
    expect_first(scene, CAUSE_sleeping, "idle");
}

static void what_was_not_measured_is_not_guessed(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 200, 0, 0);
    scene->target->queued_ns = scene->target->guest_throttled_ns = scene->target->io_wait_ns = UNMEASURED;
    assert_true(fabs(expect_first(scene, CAUSE_not_enough_evidence, "cannot tell apart")->share - 0.8) <
                0.001);
    scene->vm->span_ns = 50 * MS;
    expect_first(scene, CAUSE_not_enough_evidence, "too short");
}

static void a_suggested_command_is_safe_to_paste(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 1000, 0, 0);
    TEXT_COPY(scene->target->name, "a'; reboot #");
    expect_first(scene, CAUSE_own_work, "");
    assert_string_equal(advice_of(scene), "vmperf profile --vm shop -n 'a'\\''; reboot #'");
    TEXT_COPY(scene->target->argument, "php*");
    TEXT_COPY(scene->vm->vm.name, "a b");
    expect_first(scene, CAUSE_own_work, "");
    assert_string_equal(advice_of(scene), "vmperf profile --vm id:1 -n 'php*'");
    scene->target->kind = TARGET_TOP;
    expect_first(scene, CAUSE_own_work, "");
    assert_string_equal(advice_of(scene), "vmperf profile --vm id:1 -n 'php\\*'");
    TEXT_COPY(scene->target->argument, "-bash");
    expect_first(scene, CAUSE_own_work, "");
    assert_string_equal(advice_of(scene), "vmperf profile --vm id:1 --name=-bash");
}

static void any_figures_give_ordered_shares_that_add_up(void **state)
{
    struct scene *scene = *state;
    struct random random = random_seeded(1);
    struct host_snapshot *host = &scene->vm->host;
    for (int round = 0; round < 5000; round++) {
        set_times(scene, random_below(&random, 600), random_below(&random, 400), random_below(&random, 900));
        uint64_t *figures[] = {&scene->target->cpu_ns,     &scene->target->stolen_ns,
                               &scene->target->queued_ns,  &scene->target->guest_throttled_ns,
                               &scene->target->io_wait_ns, &scene->vm->guest.guest_busy_ns,
                               &host->vcpu_run_ns,         &host->vcpu_wait_ns,
                               &host->throttled_ns,        &host->halt_poll_ns};
        const uint64_t values[] = {0, UNMEASURED, QUANTITY_MAX, random_below(&random, 1000 * MS)};
        *figures[random_below(&random, ARRAY_COUNT(figures))] =
            values[random_below(&random, ARRAY_COUNT(values))];
        answer(scene);
        if (round % 2) {
            answer_deinit(&scene->answer);
            answer_find(&scene->answer, scene->vm, NULL);
        }
        double sum = 0;
        char advice[CAUSE_ADVICE_SIZE];
        VEC_EACH(cause, &scene->answer.causes) {
            assert_true(cause->share > 0 && cause->message[0] &&
                        cause_advice(cause, &scene->vm->vm, NULL, advice)[0]);
            assert_true(cause == scene->answer.causes.items || cause[-1].is_problem > cause->is_problem ||
                        cause[-1].share >= cause->share);
            sum += cause->share;
        }
        assert_true(sum > 0.85 && sum < 1.0001);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE_TEST(a_guest_that_lies_is_not_believed),
        SCENE_TEST(what_was_not_measured_is_not_guessed),
        SCENE_TEST(a_suggested_command_is_safe_to_paste),
        SCENE_TEST(any_figures_give_ordered_shares_that_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
