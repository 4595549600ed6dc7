/* Answers about waits for a CPU. */
#include <math.h>

#include "support/answer_scene.h"

static void a_neighbour_is_named_with_its_busiest_process(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 700, 0);
    scene->vm->host.waited_for.is_measured = true;
    VEC_PUSH(&scene->vm->host.waited_for, ((struct list_row){ROW_VM, 200, "batch3", .amount = 700 * MS}));
    struct vm_snapshot *neighbour = snapshot_add_vm(&scene->snapshot, "batch3", "2");
    snapshot_add_host(neighbour, 200, 700, 300);
    snapshot_add_target(neighbour, "sshd", 10);
    snapshot_add_target(neighbour, "ffmpeg", 900);
    const struct cause *cause =
        expect_first(scene, CAUSE_host_contention, "the VM batch3 (its busiest process: ffmpeg)");
    assert_true(fabs(cause->share - 0.7) < 0.001 && !cause->is_estimate);
}

static void a_share_of_the_guests_steal_is_an_estimate(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 700, 0);
    scene->target->stolen_estimate_ns = 10 * MS;
    assert_false(expect_first(scene, CAUSE_host_contention, "host CPU")->is_estimate);
    scene->target->stolen_estimate_ns = 700 * MS;
    assert_true(expect_first(scene, CAUSE_host_contention, "host CPU")->is_estimate);
    assert_true(scene->answer.causes.items[1].is_estimate);
}

/* An older agent finds no steal in a guest that was idle for longer than its vCPU waited. */
static void a_service_that_also_sleeps_is_charged_its_wait_for_the_host(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 300, 0);
    scene->target->running_ns = scene->target->cpu_ns;
    scene->target->stolen_ns = scene->target->stolen_estimate_ns = 0;
    scene->vm->guest.guest_steal_ns = UNMEASURED;
    const struct cause *cause = expect_first(scene, CAUSE_host_contention, "host CPU");
    assert_true(fabs(cause->share - 0.5) < 0.001 && cause->is_estimate && cause->is_problem);

    /* Here all of the wait comes while the vCPU wakes up, which the guest takes for idle time. */
    set_times(scene, 300, 0, 0);
    scene->vm->host.vcpu_wait_ns = 300 * MS;
    assert_true(fabs(expect_first(scene, CAUSE_host_contention, "host CPU")->share - 0.5) < 0.001);
}

static void a_stall_of_the_vm_is_not_charged_to_the_process_that_it_caught(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 50, 950, 950);
    scene->target->cpu_ns = 50 * MS;
    scene->target->running_ns = 3 * MS;
    scene->target->stolen_ns = 47 * MS;
    scene->vm->host.throttled_ns = 950 * MS;
    add_rival(scene, "kworker", 950);
    assert_true(expect_first(scene, CAUSE_host_throttled, "quota")->share > 0.9);
    assert_false(delays_is_problem(&scene->target->delays, CAUSE_guest_contention));
}

static void short_waits_for_idle_vcpus_are_no_problem(void **state)
{
    struct scene *scene = *state;
    scene->vm->vm.vcpus = 16;
    set_times(scene, 3000, 0, 1000);
    scene->target->queued_idle_ns = 900 * MS;
    expect_first(scene, CAUSE_own_work, "");
    assert_false(delays_has_problem(&scene->target->delays));
    assert_int_equal(scene->answer.causes.items[1].id, CAUSE_scheduling);
}

static void the_advice_on_contention_fits_the_rival_and_the_guest(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 0, 700);
    scene->vm->guest.guest_busy_ns = scene->vm->host.vcpu_run_ns = 1000 * MS;
    scene->vm->guest.guest_idle_ns = 0;
    struct list_row *rival = add_rival(scene, "java", 700);
    expect_first(scene, CAUSE_guest_contention, "mostly behind java");
    assert_string_equal(advice_of(scene),
                        "lower the priority of java, or move it elsewhere, or give the VM more vCPUs");
    rival->figures[HOLDER_OWN_NS] = rival->amount;
    expect_first(scene, CAUSE_guest_contention, "its own threads");
    assert_string_equal(advice_of(scene), "run fewer of its threads at once, or give the VM more vCPUs");

    scene->vm->guest.guest_idle_ns = 3000 * MS;
    assert_false(expect_first(scene, CAUSE_scheduling, "")->is_problem);
    scene->target->queued_confined_ns = 700 * MS;
    expect_first(scene, CAUSE_guest_contention, "affinity");
    assert_null(strstr(advice_of(scene), "more vCPUs"));

    scene->target->queued_confined_ns = rival->figures[HOLDER_OWN_NS] = 0;
    rival->figures[HOLDER_KERNEL_NS] = rival->amount;
    expect_first(scene, CAUSE_guest_contention, "the kernel thread java");
    assert_string_equal(advice_of(scene),
                        "see what keeps the guest's CPUs busy: vmperf profile --vm shop -a");
    TEXT_COPY(rival->name, "vmperf-agent");
    assert_null(expect_first(scene, CAUSE_scheduling, "")->culprit.kind);
}

static void a_process_is_named_only_for_much_of_a_wait(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 1000, 0, 700);
    add_rival(scene, "cron", 20);
    answer(scene);
    assert_true(scene->answer.causes.items[0].is_problem && !scene->answer.causes.items[0].culprit.kind);
}

static void a_wait_that_may_be_sleep_is_an_estimate(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 0, 700);
    add_rival(scene, "updatedb", 700);
    assert_false(expect_first(scene, CAUSE_guest_contention, "")->is_estimate);
    scene->target->queued_estimate_ns = 20 * MS;
    assert_false(expect_first(scene, CAUSE_guest_contention, "")->is_estimate);
    scene->target->guest_throttled_ns = 20 * MS;
    assert_true(expect_first(scene, CAUSE_guest_contention, "")->is_estimate);
    scene->target->guest_throttled_ns = 0;
    scene->target->queued_estimate_ns = 40 * MS;
    assert_true(expect_first(scene, CAUSE_guest_contention, "")->is_estimate);
}

static void sleep_does_not_hide_a_real_wait(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 30, 0, 2);
    expect_first(scene, CAUSE_sleeping, "asleep");
    set_times(scene, 30, 0, 90);
    add_rival(scene, "updatedb", 90);
    expect_first(scene, CAUSE_guest_contention, "behind updatedb");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE_TEST(a_neighbour_is_named_with_its_busiest_process),
        SCENE_TEST(a_share_of_the_guests_steal_is_an_estimate),
        SCENE_TEST(a_service_that_also_sleeps_is_charged_its_wait_for_the_host),
        SCENE_TEST(a_stall_of_the_vm_is_not_charged_to_the_process_that_it_caught),
        SCENE_TEST(short_waits_for_idle_vcpus_are_no_problem),
        SCENE_TEST(the_advice_on_contention_fits_the_rival_and_the_guest),
        SCENE_TEST(a_process_is_named_only_for_much_of_a_wait),
        SCENE_TEST(a_wait_that_may_be_sleep_is_an_estimate),
        SCENE_TEST(sleep_does_not_hide_a_real_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
