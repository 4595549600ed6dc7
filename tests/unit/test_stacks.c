/* A profile's way from the kernel's records to the collector's report. */
#include "base/scope.h"
#include "base/text.h"
#include "profile/aggregate/aggregate.h"
#include "profile/process_maps.h"
#include "support/random.h"
#include "support/unit.h"
#include "views/flame/formats.h"
#include "views/flame/ranking.h"
#include "wire/profile_codec.h"

static void test_a_new_mapping_takes_the_place_of_what_it_overlaps(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    struct maps_table table;
    maps_table_init(&table, true, NULL, 1);
    struct perf_record record = {
        .type = PERF_RECORD_COMM, .misc = PERF_RECORD_MISC_COMM_EXEC, .pid = 7, .tid = 7, .name = "/file"};
    maps_table_apply(&table, &record);
    struct {
        uint64_t inode, offset;
    } truth[300] = {{0}};
    record.type = PERF_RECORD_MMAP2;
    for (record.mapping.inode = 1; record.mapping.inode < 60; record.mapping.inode++) {
        record.mapping.start = random_below(&random, 270);
        record.mapping.length = 1 + random_below(&random, 25);
        record.mapping.offset = random_below(&random, 1000);
        maps_table_apply(&table, &record);
        for (uint64_t i = 0; i < record.mapping.length; i++) {
            truth[record.mapping.start + i].inode = record.mapping.inode;
            truth[record.mapping.start + i].offset = record.mapping.offset + i;
        }
    }
    maps_table_apply(&table,
                     &(struct perf_record){.type = PERF_RECORD_FORK, .pid = 8, .tid = 8, .other_pid = 7});
    struct sample_batch batch = {.number = 1};
    maps_table_copy_to_batch(&table, maps_table_get(&table, 8), &batch);
    for (uint64_t address = 0; address < ARRAY_COUNT(truth); address++) {
        const struct code_mapping *mapping = batch_find_mapping(&batch, batch.processes.items, address);
        assert_int_equal(mapping ? mapping->file->inode : 0, truth[address].inode);
        assert_int_equal(mapping ? address - mapping->start + mapping->offset : 0, truth[address].offset);
    }
    batch_deinit(&batch);
    maps_table_deinit(&table);
}

static int receive(struct calltree_copy *copy, const byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    struct profile_page page = {0};
    int result = profile_decode_page(&arena, wire_bytes_of(bytes), &page, NULL);
    if (result == 0)
        result = calltree_apply_page(copy, &page, 0, NULL);
    profile_page_deinit(&page);
    return result;
}

/* Returns the bytes that it took. */
static size_t send_all(struct calltree *tree, struct page_cursor *cursor, struct calltree_copy *copy)
{
    size_t size = 0;
    for (bool more = true; more;) {
        struct profile_page page = {.weighted = true};
        byte_vec bytes = {0};
        calltree_take_page(tree, cursor, &page);
        profile_encode_page(&page, &bytes);
        assert_true(bytes.count <= WIRE_BODY_MAX);
        assert_int_equal(receive(copy, &bytes), 0);
        more = page.more;
        size += bytes.count;
        profile_page_deinit(&page);
        VEC_FREE(&bytes);
    }
    return size;
}

static void make_report(struct report *report, const struct calltree *tree, size_t busiest)
{
    report_init(report);
    report_add_tree(report, tree, &(struct report_place){0, busiest}, 1);
    report_lay_out(report);
}

static void test_a_full_tree_keeps_every_sample_and_its_function(void **state)
{
    (void)state;
    enum {
        SAMPLES = 6000,
        DEPTH = 50
    };
    AUTO_FREE struct code_file *file = memory_allocate(1, sizeof *file + 2);
    file->kind = CODE_UNKNOWN;
    file->path[0] = 'f';
    struct random random = random_seeded(2);
    struct sample_batch batch = {.number = 1};
    VEC_PUSH(&batch.processes, ((struct batch_process){.pid = 7, .parent = 1}));
    batch_set_mappings(&batch, batch.processes.items, &(struct code_mapping){0, 1024, 0, file}, 1, NULL);
    uint32_t process = 1;
    for (uint32_t i = 0; i < SAMPLES; i++) {
        uint64_t chain[DEPTH];
        for (int depth = 0; depth < DEPTH; depth++)
            chain[depth] = depth ? 3 + random_below(&random, 999) : i % 4 == 0;
        batch_add_sample(&batch, &(struct raw_sample){3, {{1}}, "busy", .process = process},
                         &(struct sample_stack){.user = {chain, .chain_count = DEPTH}});
    }
    struct stack_aggregate aggregate;
    aggregate_init(&aggregate, 1, &(struct profile_options){.call_graph = CALL_GRAPH_FP},
                   &(struct memory_limits){.table_divisor = 1}, false);
    aggregate_add(&aggregate, &batch);
    assert_true(aggregate.counter.abridged > 0 && aggregate.counter.tree.nodes.count <= PROFILE_NODES_MAX);

    struct calltree_copy copy = {0};
    calltree_init(&copy.tree, 1);
    send_all(&aggregate.counter.tree, &aggregate.cursor, &copy);
    assert_int_equal(send_all(&aggregate.counter.tree, &aggregate.cursor, &copy), 0);

    struct report report;
    make_report(&report, &copy.tree, 0);
    ranked_function_vec ranking = {0};
    ranking_make(&report, 0, &ranking);
    assert_int_equal(ranking.count, 2);
    assert_string_equal(report_name(&report, ranking.items[0].name)->text, "f+0x0");
    assert_int_equal(ranking.items[0].self_samples, SAMPLES * 3 / 4);
    assert_int_equal(ranking.items[1].self_weight, 3 * SAMPLES / 4);
    VEC_FREE(&ranking);
    report_deinit(&report);
    calltree_copy_deinit(&copy);
    aggregate_deinit(&aggregate);
    batch_deinit(&batch);
}

static void test_the_most_names_that_an_agent_keeps_are_accepted(void **state)
{
    (void)state;
    struct stack_aggregate aggregate;
    aggregate_init(&aggregate, 1, &(struct profile_options){.call_graph = CALL_GRAPH_FP},
                   &(struct memory_limits){.table_divisor = 1}, false);
    char text[FRAME_TEXT_SIZE];
    uint32_t last = 0;
    for (int i = 0; i < 9000; i++) {
        TEXT_FORMAT(text, "\033%01000d", i);
        last = frame_resolver_intern(&aggregate.resolver, FRAME_USER, text, 0);
    }
    assert_string_equal(aggregate.counter.tree.names.items[last].text, "[more names]");
    struct calltree_copy copy = {0};
    calltree_init(&copy.tree, 1);
    send_all(&aggregate.counter.tree, &aggregate.cursor, &copy);
    assert_int_equal(copy.tree.text_size, aggregate.counter.tree.text_size);
    calltree_copy_deinit(&copy);
    aggregate_deinit(&aggregate);
}

static void add_stack(struct calltree *tree, const char *const *names, uint64_t samples)
{
    uint32_t node = 0;
    for (size_t i = 0; names[i]; i++)
        node = calltree_child(tree, node,
                              calltree_name(tree, i ? FRAME_USER : FRAME_PROCESS, names[i], 0, true), true);
    calltree_count(tree, node, samples, samples);
}

static void make_small_tree(struct calltree *tree)
{
    calltree_init(tree, 1);
    add_stack(tree, (const char *[]){"quiet", "main", NULL}, 1);
    add_stack(tree, (const char *[]){"busy", "walk", "walk", "a;b", NULL}, 6);
    add_stack(tree, (const char *[]){"busy", "walk", "walk", NULL}, 2);
}

static char *render(const struct report *report, const char *ending)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    flame_format_of(ending)->write(out, report);
    fclose(out);
    return text;
}

static void test_recursion_counts_once_and_the_busiest_are_kept(void **state)
{
    (void)state;
    struct calltree tree;
    make_small_tree(&tree);
    struct report report;
    make_report(&report, &tree, 1);
    AUTO_FREE char *folded = render(&report, ".folded");
    assert_string_equal(folded, "busy;walk;walk 2\nbusy;walk;walk;a\\x3bb 6\n");
    ranked_function_vec ranking = {0};
    ranking_make(&report, 0, &ranking);
    assert_int_equal(ranking.items[1].self_weight, 2);
    assert_int_equal(ranking.items[1].weight, 8);
    VEC_FREE(&ranking);
    report_deinit(&report);
    calltree_deinit(&tree);
}

static void test_a_stack_too_deep_is_refused(void **state)
{
    (void)state;
    struct calltree_copy copy = {0};
    calltree_init(&copy.tree, 1);
    struct profile_page page = {0};
    VEC_ADD(&page.names)->name.text = "f";
    for (int i = 0; i <= PROFILE_DEPTH_MAX; i++)
        *VEC_ADD(&page.nodes) = (struct page_node){1, 1};
    assert_int_equal(calltree_apply_page(&copy, &page, 0, NULL), -1);
    assert_int_equal(copy.tree.nodes.count, 1 + PROFILE_DEPTH_MAX);
    profile_page_deinit(&page);
    calltree_copy_deinit(&copy);
}

static void test_whatever_a_guest_sends_can_be_written(void **state)
{
    (void)state;
    struct calltree tree;
    make_small_tree(&tree);
    struct profile_page page = {.weighted = true};
    byte_vec sound = {0};
    calltree_take_page(&tree, &(struct page_cursor){0}, &page);
    page.counts.items[0].samples = page.counts.items[0].weight = UINT64_MAX;
    profile_encode_page(&page, &sound);
    struct random random = random_seeded(3);
    size_t refused = 0, written = 0;
    for (int round = 0; round < 1500; round++) {
        byte_vec bytes = {memory_copy(sound.items, sound.count), sound.count, sound.count};
        bytes.items[random_below(&random, bytes.count)] = (uint8_t)random_below(&random, round % 2 ? 8 : 256);
        struct calltree_copy copy = {0};
        calltree_init(&copy.tree, 1);
        refused += receive(&copy, &bytes) < 0;
        struct report report;
        make_report(&report, &copy.tree, 0);
        if (report.frames.items[0].samples) {
            free(render(&report, (const char *[]){".folded", ".svg", ".html", ".pb.gz"}[written++ % 4]));
        }
        report_deinit(&report);
        calltree_copy_deinit(&copy);
        VEC_FREE(&bytes);
    }
    assert_true(refused > 100 && written > 100);
    VEC_FREE(&sound);
    profile_page_deinit(&page);
    calltree_deinit(&tree);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_new_mapping_takes_the_place_of_what_it_overlaps),
        cmocka_unit_test(test_a_full_tree_keeps_every_sample_and_its_function),
        cmocka_unit_test(test_the_most_names_that_an_agent_keeps_are_accepted),
        cmocka_unit_test(test_recursion_counts_once_and_the_busiest_are_kept),
        cmocka_unit_test(test_a_stack_too_deep_is_refused),
        cmocka_unit_test(test_whatever_a_guest_sends_can_be_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
