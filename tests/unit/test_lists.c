/* Lists: a VM's steal by what held its CPUs, exits by device, and their series in /metrics. */
#include "base/clock.h"
#include "base/text.h"
#include "collect/vmm/steal_split.h"
#include "support/random.h"
#include "support/unit.h"
#include "views/prometheus/list_metrics.h"
#include "wire/devices_codec.h"
#include "wire/list_codec.h"

#define MS NS_PER_MS

static uint64_t sum(const struct list *list, enum row_kind kind)
{
    uint64_t total = 0;
    VEC_EACH(row, list)
        total += kind == ROW_KIND_COUNT || row->kind == kind ? row->amount : 0;
    return total;
}

static void the_parts_of_steal_add_up_whatever_is_charged(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    struct steal_split split = {0};
    struct host_reading reading = {.waited_for.is_measured = true};
    for (int round = 0; round < 3000; round++) {
        struct list before = reading.waited_for, rise;
        VEC_UNSHARE(&before);
        for (uint64_t left = random_below(&random, 20); left > 0; left--) {
            struct list_row row = {random_between(&random, ROW_VM, ROW_OWN_VMM), random_below(&random, 200),
                                   .amount = random_below(&random, 50 * MS)};
            if (row.id)
                TEXT_FORMAT(row.name, "holder%u", (unsigned)row.id);
            steal_split_charge(&split, row);
        }
        uint64_t wait_ns = random_below(&random, 500 * MS);
        reading.vcpu_wait_ns += wait_ns;
        reading.throttled_ns += random_chance(&random, 0.2) ? random_below(&random, 500 * MS) : 0;
        steal_split_advance(&split, false, &reading);
        lists_between(&rise, &before, &reading.waited_for, 1);
        assert_int_equal(sum(&rise, ROW_KIND_COUNT), wait_ns);
        assert_in_range(reading.waited_for.count, 0, LIST_ROWS_MAX);
        VEC_FREE(&rise);
        VEC_FREE(&before);
    }
    VEC_FREE(&reading.waited_for);
    steal_split_deinit(&split);
}

static void what_runs_while_a_quota_holds_the_vm_is_not_blamed(void **state)
{
    (void)state;
    struct steal_split split = {0};
    struct host_reading reading = {.vcpu_wait_ns = 800 * MS, .throttled_ns = 800 * MS};
    steal_split_charge(&split, (struct list_row){ROW_PROCESS, 7, "backup", .amount = 500 * MS});
    steal_split_charge(&split, (struct list_row){ROW_KERNEL, .amount = 300 * MS});
    steal_split_advance(&split, false, &reading);
    assert_int_equal(sum(&reading.waited_for, ROW_QUOTA), 800 * MS);
    assert_int_equal(sum(&reading.waited_for, ROW_PROCESS), 0);
    VEC_FREE(&reading.waited_for);
    steal_split_deinit(&split);
}

static void a_wait_that_the_scheduler_program_did_not_see_is_taken_for_sleep(void **state)
{
    (void)state;
    struct steal_split split = {0};
    struct host_reading reading = {.vcpu_wait_ns = 900 * MS};
    steal_split_charge(&split, (struct list_row){ROW_PROCESS, 7, "backup", .amount = 30 * MS});
    steal_split_charge(&split, (struct list_row){ROW_UNKNOWN, .amount = 10 * MS});
    steal_split_advance(&split, true, &reading);
    assert_int_equal(reading.vcpu_wait_ns, 40 * MS);
    assert_int_equal(sum(&reading.waited_for, ROW_KIND_COUNT), 40 * MS);
    VEC_FREE(&reading.waited_for);
    steal_split_deinit(&split);
}

static void figures_are_subtracted_and_levels_are_kept(void **state)
{
    (void)state;
    struct list_row earlier = {ROW_CGROUP, 0, "/a",
                               .figures = {10, 4, UNMEASURED, [ROW_FIRST_LEVEL] = 500, 900}};
    struct list_row later = {ROW_CGROUP, 0, "/a",
                             .figures = {25, 6, UNMEASURED, [ROW_FIRST_LEVEL] = 200, 900}};
    struct list rise, total = {0};
    lists_between(&rise, &(struct list){&earlier, 1, 1, true}, &(struct list){&later, 1, 1, true}, 1);
    lists_add(&total, &rise, 1);
    lists_add(&total, &rise, 1);
    const uint64_t expected[] = {30, 4, UNMEASURED, [ROW_FIRST_LEVEL] = 200, 900};
    assert_true(total.is_measured && total.count == 1);
    assert_memory_equal(total.items[0].figures, expected, sizeof expected);
    VEC_FREE(&rise);
    VEC_FREE(&total);
}

static void a_targets_lists_cross_the_wire_without_what_a_guest_may_not_claim(void **state)
{
    (void)state;
    struct list_row holders[] = {{ROW_GUEST_PROCESS, 7, "cc", .figures = {9, 5, UNMEASURED}},
                                 {ROW_VM, 8, "innocent", .amount = 9}};
    struct list_row quota = {ROW_CGROUP, 0, "/shop", .figures = {3, [QUOTA_NS] = 5, [QUOTA_PERIOD_NS] = 100}};
    struct target_reading sent = {.waited_for = {holders, 2, 2, true}, .cpu_quotas = {&quota, 1, 1, true}},
                          got = {0};
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__Reading__Target message = VMPERF__READING__TARGET__INIT;
    lists_encode(&arena, &sent, &message);
    lists_decode(&message, &got);
    assert_true(got.waited_for.count == 1 && got.cpu_quotas.count == 1);
    assert_memory_equal(got.waited_for.items[0].figures, holders[0].figures,
                        (HOLDER_KERNEL_NS + 1) * sizeof(uint64_t));
    assert_int_equal(got.cpu_quotas.items[0].figures[QUOTA_PERIOD_NS], 100);
    target_reading_deinit(&got);

    message.n_lists = 0;
    lists_decode(&message, &got);
    assert_false(got.cpu_quotas.is_measured);
    target_reading_deinit(&got);
}

static void a_path_that_is_cut_is_marked_and_keeps_its_end(void **state)
{
    (void)state;
    struct list_row row;
    char path[1024] = "";
    for (int i = 0; i < 40; i++) {
        TEXT_APPEND(path, "/slice%d", i);
        row_name_path(&row, path);
        const char *end = text_after(row.name, "...");
        assert_true(strlen(path) < ROW_NAME_SIZE ? text_equal(row.name, path)
                                                 : end && *end && text_ends_with(path, end));
    }
}

static bool has_series(const struct list_metrics *metrics, uint64_t address)
{
    VEC_EACH(known, &metrics->rows)
        if (known->row.id == address)
            return true;
    return false;
}

static void a_busy_address_takes_the_series_of_a_quiet_one_but_not_without_end(void **state)
{
    (void)state;
    struct list_metrics metrics = {0};
    size_t newcomers = 0;
    for (uint64_t address = 0; address < 700; address++) {
        struct list_row row = {ROW_PORT, address, .amount = address < 100 ? 5 : 50000};
        list_metrics_advance(&metrics);
        list_metrics_add(&metrics, &reason_list, "io", &(struct list){&row, 1, 1, true});
        newcomers += address >= 100 && has_series(&metrics, address);
        assert_true(metrics.rows.count <= reason_list.metric.most_series);
        assert_true(address != 100 || has_series(&metrics, address));
    }
    assert_in_range(newcomers, 16, 16 + 11);
    list_metrics_deinit(&metrics);
}

static void an_address_gets_the_name_of_its_narrowest_range(void **state)
{
    (void)state;
    device_range_vec sent = {0}, ranges = {0};
    byte_vec bytes = {0};
    devices_parse(&sent, ROW_PORT, "0000-0cf7 : PCI Bus 0000:00\n  03f8-03ff : serial\nrubbish\n");
    devices_parse(
        &sent, ROW_MMIO,
        "00000000-00000000 : hidden\nfe000000-fe003fff : 0000:00:02.0\n  fe003000-fe003fff : virtio\x1b");
    devices_encode(&sent, &bytes);
    assert_int_equal(devices_decode((struct wire_bytes){bytes.items, bytes.count}, &ranges, NULL), 0);
    assert_string_equal(devices_find(&ranges, ROW_PORT, 0x3fd), "serial");
    assert_string_equal(devices_find(&ranges, ROW_MMIO, 0xfe000010), "0000:00:02.0");
    assert_string_equal(devices_find(&ranges, ROW_MMIO, 0xfe003000), "virtio\\x1b");
    assert_null(devices_find(&ranges, ROW_PORT, 0x2f0));
    assert_null(devices_find(&ranges, ROW_MMIO, 0x3fd));
    assert_null(devices_find(&ranges, ROW_MMIO, 0));
    VEC_FREE(&bytes);
    VEC_FREE(&ranges);
    VEC_FREE(&sent);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_parts_of_steal_add_up_whatever_is_charged),
        cmocka_unit_test(what_runs_while_a_quota_holds_the_vm_is_not_blamed),
        cmocka_unit_test(a_wait_that_the_scheduler_program_did_not_see_is_taken_for_sleep),
        cmocka_unit_test(figures_are_subtracted_and_levels_are_kept),
        cmocka_unit_test(a_targets_lists_cross_the_wire_without_what_a_guest_may_not_claim),
        cmocka_unit_test(a_path_that_is_cut_is_marked_and_keeps_its_end),
        cmocka_unit_test(a_busy_address_takes_the_series_of_a_quiet_one_but_not_without_end),
        cmocka_unit_test(an_address_gets_the_name_of_its_narrowest_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
