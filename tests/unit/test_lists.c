/* Quantities that are split into named parts: a VM's steal, and exits by device. */
#include "base/clock.h"
#include "base/text.h"
#include "collect/vmm/steal_split.h"
#include "support/random.h"
#include "support/unit.h"
#include "wire/devices_codec.h"

#define MS NS_PER_MS

static uint64_t sum(const struct list *shares, enum row_kind kind)
{
    uint64_t total = 0;
    VEC_EACH(share, shares)
        total += kind == ROW_KIND_COUNT || share->kind == kind ? share->amount : 0;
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
            struct list_row share = {random_between(&random, ROW_VM, ROW_OWN_VMM), random_below(&random, 200),
                                     .amount = random_below(&random, 50 * MS)};
            if (share.id)
                TEXT_FORMAT(share.name, "holder%u", (unsigned)share.id);
            steal_split_charge(&split, share);
        }
        uint64_t wait_ns = random_below(&random, 500 * MS);
        reading.vcpu_wait_ns += wait_ns;
        reading.throttled_ns += random_chance(&random, 0.2) ? random_below(&random, 500 * MS) : 0;
        steal_split_advance(&split, &reading);
        list_between(&rise, &before, &reading.waited_for);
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
    steal_split_charge(&split, (struct list_row){ROW_PROCESS, 7, "backup", 500 * MS});
    steal_split_charge(&split, (struct list_row){ROW_KERNEL, .amount = 300 * MS});
    steal_split_advance(&split, &reading);
    assert_int_equal(sum(&reading.waited_for, ROW_QUOTA), 800 * MS);
    assert_int_equal(sum(&reading.waited_for, ROW_PROCESS), 0);
    VEC_FREE(&reading.waited_for);
    steal_split_deinit(&split);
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
        cmocka_unit_test(an_address_gets_the_name_of_its_narrowest_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
