/* The profiler's readers and arithmetic, on inputs that are written by hand. */
#include <sys/mman.h>

#include "base/clock.h"
#include "base/scope.h"
#include "profile/aggregate/sleep_ledger.h"
#include "profile/offcpu/sleep_tracer.h"
#include "profile/oncpu/period_tuner.h"
#include "profile/oncpu/sampling.h"
#include "support/random.h"
#include "support/symbol_files.h"
#include "support/unit.h"
#include "symbols/arm64_frame.h"
#include "symbols/go_table.h"
#include "symbols/jitdump.h"
#include "views/flame/short_name.h"

static void test_an_arm64_frame_is_followed_through_branches_and_calls(void **state)
{
    (void)state;
    static const struct {
        uint32_t instruction;
        struct arm64_frame before;
    } lines[] = {
        {0xb4000100, {0, 0, 0}},      /* cbz x0, 1f */
        {0xa9bd7bfd, {0, 0, 0}},      /* stp x29, x30, [sp, #-48]! */
        {0x910003fd, {48, 48, 40}},   /* mov x29, sp */
        {0xd14007ff, {48, 48, 40}},   /* sub sp, sp, #4096 */
        {0x94000005, {4144, 48, 40}}, /* bl 2f */
        {0x914007ff, {4144, 48, 40}}, /* add sp, sp, #4096 */
        {0xa8c37bfd, {48, 48, 40}},   /* ldp x29, x30, [sp], #48 */
        {0xd65f03c0, {0, 0, 0}},      /* ret */
        {0xd65f03c0, {0, 0, 0}},      /* 1: ret */
        {0xf81f0ffe, {0, 0, 0}},      /* 2: str x30, [sp, #-16]! */
        {0xcb2163ff, {16, 0, 16}},    /* sub sp, sp, x1 */
        {0xd503201f, {-1, 0, 0}},     /* nop */
    };
    uint32_t code[ARRAY_COUNT(lines)];
    for (size_t i = 0; i < ARRAY_COUNT(lines); i++)
        code[i] = lines[i].instruction;
    for (size_t i = 0; i < ARRAY_COUNT(lines); i++) {
        struct arm64_frame frame;
        bool found = arm64_frame_find((const uint8_t *)code, ARRAY_COUNT(code), &(size_t){0}, 1, i, &frame);
        assert_int_equal(found, lines[i].before.sp >= 0);
        if (found)
            assert_memory_equal(&frame, &lines[i].before, sizeof frame);
    }
}

static void test_a_jitdump_is_followed_as_it_grows_and_its_code_moves(void **state)
{
    (void)state;
    byte_vec bytes = {0};
    jitdump_write_header(&bytes);
    jitdump_write_load(&bytes, 1, 0x1000, 32, "first");
    jitdump_write_load(&bytes, 2, 0x1010, 32, "second");
    jitdump_write_move(&bytes, 1, 0x2000, 32);
    AUTO_CLOSE int fd = memfd_create("dump", 0);
    struct jitdump dump = {0};
    VEC_EACH(byte, &bytes) {
        assert_null(symbol_table_find(&dump.table, 0x2000));
        assert_int_equal(write(fd, byte, 1), 1);
        jitdump_update(&dump, fd);
    }
    assert_string_equal(symbol_table_find(&dump.table, 0x100f), "first");
    assert_string_equal(symbol_table_find(&dump.table, 0x1010), "second");
    assert_string_equal(symbol_table_find(&dump.table, 0x201f), "first");
    jitdump_deinit(&dump);
    VEC_FREE(&bytes);
}

static void test_a_go_table_gives_names_and_frames(void **state)
{
    (void)state;
    byte_vec bytes = {0};
    go_write_table(&bytes);
    struct go_table table;
    struct go_function function;
    assert_true(go_table_parse(&table, bytes.items, bytes.count, 0));
    assert_true(go_table_find(&table, 0x1003, &function) && !function.has_frame);
    assert_true(go_table_find(&table, 0x1004, &function) && function.has_frame && !function.is_outermost);
    assert_string_equal(function.name, "main.f");
    assert_true(go_table_find(&table, 0x104f, &function) && function.is_outermost);
    assert_false(go_table_find(&table, 0xfff, &function) || go_table_find(&table, 0x1050, &function));
    VEC_FREE(&bytes);
}

static void test_a_period_settles_near_the_frequency_and_then_stays(void **state)
{
    (void)state;
    for (uint64_t rate = 100000; rate <= 10000000000; rate *= 10) {
        struct period_tuner tuner = {99, 25000000, 100, 400000000, 0};
        uint64_t settled = 0;
        for (uint64_t second = 1; second <= 20; second++) {
            assert_true(period_tuner_update(&tuner, rate / tuner.period, second * NS_PER_SECOND));
            settled = second == 10 ? tuner.period : settled;
        }
        assert_int_equal(tuner.period, settled);
        assert_in_range(rate / tuner.period, 49, 198);
    }
}

/* Two stacks share a site, one sleep in ten is sampled, and some records are lost. */
static void test_sampled_sleeps_keep_the_total_and_estimate_the_shares(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    struct stack_counter counter = {.limit_divisor = 1};
    struct calltree *tree = &counter.tree;
    calltree_init(tree, 1);
    struct sleep_ledger ledger = {.counter = &counter};
    struct sleep_owner owner = {{{1}}, {calltree_name(tree, FRAME_PROCESS, "app", 0, true)}, 1};
    uint32_t nodes[2];
    for (size_t i = 0; i < 2; i++) {
        uint32_t names[] = {owner.names[0], calltree_name(tree, FRAME_USER, i ? "short" : "long", 0, true)};
        nodes[i] = stack_counter_add(&counter, &owner.targets, names, 2, 0, 0);
    }
    struct sleeper sleeper = {.tid = 7, .state = SLEEPER_ASLEEP, .one_in = 10, .sites = {{.tag = 1}}};
    uint64_t total = 0;
    for (int i = 0; i < 200000; i++) {
        uint64_t length = i % 2 ? 1000 : 3000;
        bool sampled = random_below(&random, 10) == 0;
        sleeper.sleeps++;
        sleeper.sampled_sleeps += sampled;
        if (sampled && random_below(&random, 100))
            sleep_ledger_add(&ledger, &sleeper, &owner, nodes[i % 2]);
        *(sampled ? &sleeper.sampled_ns : &sleeper.sites[0].skipped_ns) += length;
        total += length;
    }
    sleeper.state = SLEEPER_ENDED;
    sleep_ledger_add(&ledger, &sleeper, &owner, 0);
    uint64_t counted = 0;
    VEC_EACH(node, &tree->nodes)
        counted += node->weight;
    assert_int_equal(counted, total);
    assert_int_equal(ledger.totals.count, 200000);
    assert_in_range(100 * tree->nodes.items[nodes[0]].weight / total, 73, 76);
    sleep_ledger_deinit(&ledger);
    calltree_deinit(tree);
}

/* Under the mediated vPMU, an event without this flag keeps the host's VMs from starting. */
static void test_the_stacks_of_sleeps_are_bounded_for_the_whole_guest(void **state)
{
    (void)state;
    assert_int_equal(sleep_tracer_token_ns(1000, 1), NS_PER_MS);
    for (size_t cpus = 8; cpus <= 4096; cpus++)
        assert_int_equal(cpus * NS_PER_SECOND / sleep_tracer_token_ns(1000, cpus), 8000);
}

static void test_a_sampling_event_leaves_guest_mode_out(void **state)
{
    (void)state;
    struct sampling_config sampling;
    struct notices notes = {0};
    notices_hold(&notes);
    /* The attributes are filled in even where this user may not sample. */
    sampling_choose(&sampling, "cycles", &(struct profile_options){.frequency = 99}, SIZE_MAX, &notes, NULL);
    assert_true(sampling.encoding.count > 0);
    for (size_t i = 0; i < sampling.encoding.count; i++)
        assert_true(sampling.encoding.attrs[i].exclude_guest);
    notices_deinit(&notes);
}

static void test_a_long_name_loses_its_template_arguments_first(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"std::map<int, int>::at", "std::map<int, int>::at"},
        {"std::map<int, std::pair<int, long> >::at", "std::map<>::at"},
        {"py::f.<locals>.<genexpr>:/srv/shop/app.py", "py::f.<locals>...rv/shop/app.py"},
    };
    char text[FRAME_TEXT_SIZE];
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        assert_string_equal(short_name(cases[i][0], 31, text), cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_arm64_frame_is_followed_through_branches_and_calls),
        cmocka_unit_test(test_a_jitdump_is_followed_as_it_grows_and_its_code_moves),
        cmocka_unit_test(test_a_go_table_gives_names_and_frames),
        cmocka_unit_test(test_a_period_settles_near_the_frequency_and_then_stays),
        cmocka_unit_test(test_sampled_sleeps_keep_the_total_and_estimate_the_shares),
        cmocka_unit_test(test_the_stacks_of_sleeps_are_bounded_for_the_whole_guest),
        cmocka_unit_test(test_a_sampling_event_leaves_guest_mode_out),
        cmocka_unit_test(test_a_long_name_loses_its_template_arguments_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
