/* Answers about a target's own work and its exits. */
#include "support/answer_scene.h"

/* Samples of 100 ms: how many were in that function, and how many in one that it had called. */
static void add_samples(struct scene *scene, const char *function, uint64_t in_it, uint64_t as_caller)
{
    struct list_row *row = VEC_ADD(&scene->target->functions);
    *row = (struct list_row){
        ROW_FUNCTION, .figures = {(in_it + as_caller) * 100 * MS, [FUNCTION_RUNNING_NS] = in_it * 100 * MS,
                                  [FUNCTION_RUNNERS_CALLER_NS] = as_caller * 100 * MS}};
    TEXT_COPY(row->name, function);
}

static void the_hot_function_is_the_innermost_that_has_most_samples(void **state)
{
    struct scene *scene = *state;
    static const struct {
        uint64_t matching, walking;
        const char *caller, *message;
    } cases[] = {{7, 2, "list_keys", "running its own code, in match (called from list_keys)"},
                 {5, 4, "list_keys", "running its own code, in list_keys"},
                 {3, 3, "list_keys", "running its own code, in list_keys"},
                 {5, 4, "main", "running its own code, in match"},
                 {3, 3, "main", "running its own code"}};
    set_times(scene, 1000, 0, 0);
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        uint64_t called = cases[i].matching + cases[i].walking;
        scene->target->functions.count = 0;
        add_samples(scene, "match", cases[i].matching, 0);
        add_samples(scene, "walk", cases[i].walking, 0);
        add_samples(scene, cases[i].caller, 10 - called, called);
        add_samples(scene, "", 0, 10 - called);
        answer(scene);
        assert_string_equal(scene->answer.causes.items[0].message, cases[i].message);
    }
}

static void a_service_that_sleeps_only_between_requests_is_waiting_for_work(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 1, 0, 0);
    scene->target->requests_ns = 400 * MS;
    for (uint64_t ms = 0; ms <= 400; ms += 400) {
        scene->target->unserved_ns = ms * MS;
        answer(scene);
        assert_non_null(strstr(scene->answer.causes.items[0].message,
                               ms ? "with requests in progress" : "waiting for work"));
    }
}

static void halt_polling_is_no_cause(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 50, 0, 0);
    scene->vm->host.vcpu_run_ns = 950 * MS;
    scene->vm->host.halt_poll_ns = 900 * MS;
    expect_first(scene, CAUSE_sleeping, "asleep");
    /* Where the host does not report it, the guest's idle time shows it. */
    scene->vm->host.halt_poll_ns = UNMEASURED;
    scene->target = NULL;
    expect_first(scene, CAUSE_sleeping, "idle");
    scene->vm->has_guest = false;
    assert_true(expect_first(scene, CAUSE_own_work, "or polling while idle")->is_estimate);
}

static void devices_are_named_in_plain_words_with_advice_that_fits(void **state)
{
    static const char *const cases[][3] = {{"PNP0103:00", "the HPET timer", "clock source"},
                                           {"virtio-pci-modern", "a virtio device", "larger requests"},
                                           {"e1000", "the e1000 network card", "with a virtio one"}};
    struct scene *scene = *state;
    set_times(scene, 1000, 0, 0);
    snapshot_add_exits(scene->vm, "npf", 90000);
    struct exit_reason *reason = scene->vm->exits.reasons.items;
    reason->time_ns = 800 * MS;
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        reason->details.count = 0;
        for (uint64_t address = 0; address < 3; address++) {
            VEC_PUSH(&reason->details, ((struct list_row){ROW_MMIO, address, .amount = 30000}));
            TEXT_COPY(reason->details.items[address].name, cases[i][0]);
        }
        assert_true(expect_first(scene, CAUSE_exits, cases[i][1])->is_estimate);
        assert_non_null(strstr(advice_of(scene), cases[i][2]));
        assert_int_equal(strstr(advice_of(scene), "virtio one") != NULL, i == 2);
    }
}

static void our_own_exits_are_no_cause_but_a_guest_cannot_claim_them_all(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 1000, 0, 0);
    snapshot_add_exits(scene->vm, "rdpmc", 400000);
    scene->vm->exits.reasons.items[0].time_ns = 250 * MS;
    expect_first(scene, CAUSE_exits, "performance counters");
    scene->vm->guest.overhead_exits = 400000;
    assert_false(expect_first(scene, CAUSE_own_work, "its own code")->is_problem);
    scene->vm->exits.reasons.items[0].time_ns = 800 * MS;
    assert_true(expect_first(scene, CAUSE_exits, "")->share > 0.69);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE_TEST(the_hot_function_is_the_innermost_that_has_most_samples),
        SCENE_TEST(a_service_that_sleeps_only_between_requests_is_waiting_for_work),
        SCENE_TEST(halt_polling_is_no_cause),
        SCENE_TEST(devices_are_named_in_plain_words_with_advice_that_fits),
        SCENE_TEST(our_own_exits_are_no_cause_but_a_guest_cannot_claim_them_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
