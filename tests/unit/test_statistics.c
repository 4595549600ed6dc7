/* The kernel's statistics of disks, memory and the network, and what becomes of them when counters are reset.
 */
#include "base/clock.h"
#include "base/text.h"
#include "resources/statistics.h"
#include "support/random.h"
#include "support/unit.h"

static void a_word_is_found_only_whole(void **state)
{
    (void)state;
    assert_int_equal(statistics_find("thp_pgmajfault 1\npgmajfault_s 2\npgmajfault 3\n", "pgmajfault"), 3);
    assert_int_equal(statistics_find("VmRSS:\t 9 kB\nVmSwap:\t   12 kB\n", "VmSwap"), 12);
    assert_int_equal(statistics_find("8:0 riops=max wiops=30", "wiops"), 30);
    assert_int_equal(statistics_find("8:0 riops=max wiops=30", "riops"), UNMEASURED);
    const char *snmp = "Ip: RetransSegs\nIp: 1\nTcp: MaxConn RetransSegs InErrs\nTcp: -1 7 0\n";
    assert_int_equal(statistics_find_column(snmp, "Tcp:", "RetransSegs"), 7);
    assert_int_equal(statistics_find_column(snmp, "Tcp:", "Retrans"), UNMEASURED);
    assert_int_equal(statistics_find_column(snmp, "Udp:", "InErrs"), UNMEASURED);
}

static void an_interface_has_its_drops_each_way(void **state)
{
    (void)state;
    struct list found = statistics_parse_interfaces("Inter-|   Receive\n face |bytes    packets\n"
                                                    "  tap0:1000 20 0 3 0 0 0 0 4000 50 0 6 0 0 0 0\n");
    assert_int_equal(found.count, 1);
    assert_string_equal(found.items[0].name, "tap0");
    assert_memory_equal(found.items[0].figures, ((uint64_t[]){3, 6, 20, 50, 1000, 4000}),
                        6 * sizeof(uint64_t));
    VEC_FREE(&found);
}

static struct list read_disk(struct list *last, unsigned writes, unsigned in_flight)
{
    char text[256];
    TEXT_FORMAT(text, "   7 0 loop0 0 0 0 0 0 0 0 0 0 0 0\n 254 16 vdb 1 0 8 1 %u 0 %u %u %u %u 0\n", writes,
                8 * writes, 2 * writes, in_flight, 2 * writes);
    return statistics_take_disk_rises(last, statistics_parse_disks(writes ? text : ""), NS_PER_SECOND);
}

/* It is unplugged, comes back with new counters, or hangs, at random. */
static void a_disk_never_gains_more_than_it_did(void **state)
{
    (void)state;
    struct random random = random_seeded(22);
    struct list last = {0};
    unsigned writes = 0, in_flight = 0, rows = 0;
    for (int round = 0; round < 2000; round++) {
        unsigned before = writes, was_in_flight = in_flight, done = (unsigned)random_below(&random, 4);
        bool is_reset = writes > 100 && random_chance(&random, 0.1);
        writes = random_chance(&random, 0.05) ? 0 : is_reset ? 1 : writes ? writes + done : 100000;
        in_flight = (unsigned)random_below(&random, 2);
        struct list rises = read_disk(&last, writes, in_flight);
        assert_int_equal(rises.count, before && writes && !is_reset);
        VEC_EACH(disk, &rises) {
            assert_int_equal(disk->id, statistics_device(254, 16));
            assert_int_equal(disk->figures[DISK_WRITE_BYTES], 4096 * done);
            assert_int_equal(disk->figures[DISK_WAIT_NS], 2 * NS_PER_MS * done);
            assert_int_equal(disk->figures[DISK_STUCK_NS],
                             !done && in_flight && was_in_flight ? NS_PER_SECOND : 0);
            rows++;
        }
        VEC_FREE(&rises);
    }
    assert_true(rows > 1000);
    VEC_FREE(&last);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_word_is_found_only_whole),
        cmocka_unit_test(an_interface_has_its_drops_each_way),
        cmocka_unit_test(a_disk_never_gains_more_than_it_did),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
