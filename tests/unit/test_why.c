#include <math.h>

#include "analysis/causes/answer.h"
#include "analysis/figures.h"
#include "support/random.h"
#include "support/snapshots.h"
#include "support/unit.h"

#define MS NS_PER_MS

struct scene {
    struct snapshot snapshot;
    struct vm_snapshot *vm;
    struct target_snapshot *target;
    struct why_answer answer;
};

/* One second of a VM with one vCPU and one target. The times are in milliseconds. */
static void set_times(struct scene *scene, uint64_t running, uint64_t stolen, uint64_t queued)
{
    scene->target->cpu_ns = scene->vm->guest.guest_busy_ns = (running + stolen) * MS;
    scene->target->running_ns = scene->vm->host.vcpu_run_ns = running * MS;
    scene->target->stolen_ns = scene->vm->host.vcpu_wait_ns = stolen * MS;
    scene->target->queued_ns = queued * MS;
}

static int make_scene(void **state)
{
    struct scene *scene = *state = NEW(struct scene);
    VEC_RESERVE(&scene->snapshot.vms, 2);
    scene->vm = snapshot_add_vm(&scene->snapshot, "shop", "1");
    snapshot_add_host(scene->vm, 100, 0, 0);
    scene->vm->has_guest = true;
    scene->target = snapshot_add_target(scene->vm, "nginx", 0);
    scene->target->kind = TARGET_NAME;
    scene->target->method = COUNTING_SHARED;
    scene->target->threads = 16;
    scene->target->guest_throttled_ns = scene->target->io_wait_ns = 0;
    return 0;
}

static int release(void **state)
{
    struct scene *scene = *state;
    why_answer_deinit(&scene->answer);
    snapshot_deinit(&scene->snapshot);
    free(scene);
    return 0;
}

static const struct why_cause *expect_first(struct scene *scene, enum why_code code, const char *words)
{
    why_answer_deinit(&scene->answer);
    why_explain(&scene->answer, scene->vm, scene->target, &scene->snapshot);
    const struct why_cause *cause = &scene->answer.causes.items[0];
    assert_string_equal(why_code_name(cause->code), why_code_name(code));
    if (!strstr(cause->message, words))
        fail_msg("\"%s\" is not in \"%s\"", words, cause->message);
    return cause;
}

static void a_neighbour_is_named_with_its_busiest_process(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 700, 0);
    scene->vm->host.waited_for.is_measured = true;
    VEC_PUSH(&scene->vm->host.waited_for, ((struct list_row){ROW_VM, 200, "batch3", 700 * MS}));
    struct vm_snapshot *neighbour = snapshot_add_vm(&scene->snapshot, "batch3", "2");
    snapshot_add_host(neighbour, 200, 700, 300);
    snapshot_add_target(neighbour, "sshd", 10);
    snapshot_add_target(neighbour, "ffmpeg", 900);
    const struct why_cause *cause =
        expect_first(scene, WHY_HOST_CONTENTION, "the VM batch3 (its busiest process: ffmpeg)");
    assert_true(fabs(cause->share - 0.7) < 0.001 && !cause->is_estimate);
    char summary[WHY_SUMMARY_SIZE];
    assert_string_equal(why_summarise(&scene->answer, summary), "wanted 1.0 CPUs and got 0.3");
}

static void a_share_of_the_guests_steal_is_an_estimate(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 700, 0);
    scene->target->stolen_estimate_ns = 10 * MS;
    assert_false(expect_first(scene, WHY_HOST_CONTENTION, "host CPU")->is_estimate);
    scene->target->stolen_estimate_ns = 700 * MS;
    assert_true(expect_first(scene, WHY_HOST_CONTENTION, "host CPU")->is_estimate);
    assert_true(scene->answer.causes.items[1].is_estimate);
}

static void a_wait_that_may_be_sleep_is_an_estimate(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 0, 700);
    assert_false(expect_first(scene, WHY_GUEST_CONTENTION, "")->is_estimate);
    scene->target->queued_estimate_ns = 20 * MS;
    assert_false(expect_first(scene, WHY_GUEST_CONTENTION, "")->is_estimate);
    scene->target->guest_throttled_ns = 20 * MS;
    assert_true(expect_first(scene, WHY_GUEST_CONTENTION, "")->is_estimate);
    scene->target->guest_throttled_ns = 0;
    scene->target->queued_estimate_ns = 40 * MS;
    assert_true(expect_first(scene, WHY_GUEST_CONTENTION, "")->is_estimate);
}

static void a_sampled_wait_for_io_is_an_estimate(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 0, 0);
    scene->target->io_wait_ns = 700 * MS;
    assert_false(expect_first(scene, WHY_IO_WAIT, "")->is_estimate);
    scene->target->sleep_estimate_ns = 10 * MS;
    assert_false(expect_first(scene, WHY_IO_WAIT, "")->is_estimate);
    scene->target->sleep_estimate_ns = 700 * MS;
    assert_true(expect_first(scene, WHY_IO_WAIT, "")->is_estimate);
}

static void sleep_does_not_hide_a_real_wait(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 30, 0, 2);
    expect_first(scene, WHY_SLEEPING, "asleep");
    set_times(scene, 30, 0, 90);
    VEC_PUSH(&scene->target->waited_for, ((struct list_row){ROW_GUEST_PROCESS, 7, "updatedb", 90 * MS}));
    expect_first(scene, WHY_GUEST_CONTENTION, "behind updatedb");
}

static void a_guest_that_lies_is_not_believed(void **state)
{
    struct scene *scene = *state;
    uint64_t *claims[] = {&scene->target->cpu_ns,    &scene->target->running_ns, &scene->target->stolen_ns,
                          &scene->target->queued_ns, &scene->target->io_wait_ns, &scene->target->span_ns};
    for (size_t i = 0; i < ARRAY_COUNT(claims); i++) {
        set_times(scene, 500, 100, 0);
        uint64_t truth = *claims[i];
        *claims[i] = 50000 * MS;
        expect_first(scene, WHY_NOT_ENOUGH_EVIDENCE, "contradict");
        *claims[i] = truth;
    }
    set_times(scene, 900, 0, 0);
    scene->vm->host.vcpu_run_ns = 100 * MS;
    expect_first(scene, WHY_NOT_ENOUGH_EVIDENCE, "contradict");
    scene->target = NULL;
    expect_first(scene, WHY_SLEEPING, "idle");
}

static void what_was_not_measured_is_not_guessed(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 200, 0, 0);
    scene->target->queued_ns = scene->target->guest_throttled_ns = scene->target->io_wait_ns = UNMEASURED;
    assert_true(fabs(expect_first(scene, WHY_NOT_ENOUGH_EVIDENCE, "cannot tell apart")->share - 0.8) < 0.001);
    assert_true(isnan(scene->answer.wanted_cpus));
    scene->vm->vm.state = VM_STATE_PAUSED;
    expect_first(scene, WHY_NOT_ENOUGH_EVIDENCE, "paused");
    scene->vm->span_ns = 50 * MS;
    expect_first(scene, WHY_NOT_ENOUGH_EVIDENCE, "too short");
}

static void our_own_exits_are_not_a_cause(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 1000, 0, 0);
    snapshot_add_exits(scene->vm, "rdpmc", 400000);
    scene->vm->exits.reasons.items[0].time_ns = 800 * MS;
    expect_first(scene, WHY_EXITS, "rdpmc");
    scene->vm->guest.overhead_exits = 400000;
    assert_true(expect_first(scene, WHY_OWN_WORK, "its own code")->share > 0.99);
}

static void a_suggested_command_is_safe_to_paste(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 1000, 0, 0);
    TEXT_COPY(scene->target->name, "a'; reboot #");
    assert_string_equal(expect_first(scene, WHY_OWN_WORK, "")->next,
                        "vmperf profile --vm shop -n 'a'\\''; reboot #'");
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
        why_answer_deinit(&scene->answer);
        why_explain(&scene->answer, scene->vm, round % 2 ? scene->target : NULL, &scene->snapshot);
        double sum = 0, last = 1;
        VEC_EACH(cause, &scene->answer.causes) {
            assert_true(cause->share > 0 && cause->share <= last && cause->message[0] && cause->next[0]);
            sum += last = cause->share;
        }
        assert_true(sum > 0.85 && sum < 1.0001);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_scene, release)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_neighbour_is_named_with_its_busiest_process),
        TEST(a_share_of_the_guests_steal_is_an_estimate),
        TEST(a_wait_that_may_be_sleep_is_an_estimate),
        TEST(a_sampled_wait_for_io_is_an_estimate),
        TEST(sleep_does_not_hide_a_real_wait),
        TEST(a_guest_that_lies_is_not_believed),
        TEST(what_was_not_measured_is_not_guessed),
        TEST(our_own_exits_are_not_a_cause),
        TEST(a_suggested_command_is_safe_to_paste),
        TEST(any_figures_give_ordered_shares_that_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
