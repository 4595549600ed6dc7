/* Who shares a VM's disk on the host, over several ticks. */
#include "base/clock.h"
#include "base/text.h"
#include "collect/vmm/vm_devices.h"
#include "model/disks.h"
#include "support/unit.h"

enum {
    DEVICE = 7,
    OWN_PID = 100,
    REQUESTS = 50
};

static struct storage_use use_by(enum row_kind kind, uint32_t pid, const char *name)
{
    struct storage_use use = {.device = DEVICE, .user = {.kind = kind, .id = pid}};
    use.user.figures[DISK_WRITES] = REQUESTS;
    use.user.figures[DISK_WRITE_BYTES] = REQUESTS * 4096;
    TEXT_COPY(use.user.name, name);
    return use;
}

/* One second, in which the VM and `other` keep the device busy. */
static void tick(struct vm_devices *devices, struct storage_use other, struct host_reading *reading)
{
    struct host_machine machine = {.span_ns = NS_PER_SECOND, .has_disks = true};
    struct host_disk *disk = VEC_ADD(&machine.disks);
    disk->rise = (struct list_row){.kind = ROW_DEVICE, .id = DEVICE};
    disk->rise.amount = disk->rise.figures[DISK_BUSY_NS] = NS_PER_SECOND;
    disk->rise.figures[DISK_WRITES] = 2 * REQUESTS;
    map_put(&machine.disks_by_number, DEVICE, disk);
    struct storage_use own = use_by(ROW_VM, OWN_PID, "db");
    host_machine_add_use(&machine, &own);
    host_machine_add_use(&machine, &other);
    VEC_PUSH(&devices->uses, own);
    vm_devices_read(devices, &machine, OWN_PID, true, reading);
    host_machine_deinit(&machine);
}

static void check_users(enum row_kind kind, size_t rows, uint64_t requests_each)
{
    struct vm_devices devices = {0};
    struct host_reading reading = {0};
    for (uint32_t pid = 200; pid < 203; pid++)
        tick(&devices, use_by(kind, pid, "backup"), &reading);
    assert_int_equal(reading.storage_users.count, rows);
    VEC_EACH(user, &reading.storage_users)
        assert_int_equal(user->figures[USER_REQUESTS], requests_each);
    lists_release(reading.lists, HOST_LIST_COUNT);
    vm_devices_deinit(&devices);
}

static void jobs_that_follow_each_other_are_one_user(void **state)
{
    (void)state;
    check_users(ROW_PROCESS, 1, 3 * REQUESTS);
}

static void vms_of_one_name_stay_apart(void **state)
{
    (void)state;
    check_users(ROW_VM, 3, REQUESTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_that_follow_each_other_are_one_user),
        cmocka_unit_test(vms_of_one_name_stay_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
