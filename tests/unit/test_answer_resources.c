/* Answers about disks, memory and the network. */
#include <math.h>

#include "model/disks.h"
#include "support/answer_scene.h"

/* So many writes of 4 KiB, which took that long together, one after the other. */
static struct list_row *add_disk(struct list *disks, const char *name, uint64_t writes, uint64_t ms)
{
    struct list_row *disk = VEC_ADD(disks);
    *disk = (struct list_row){
        ROW_DEVICE, disks->count,
        .figures = {
            ms * MS, [DISK_WRITES] = writes, [DISK_WRITE_BYTES] = 4096 * writes, [DISK_BUSY_NS] = ms * MS,
            [DISK_ALL_REQUESTS] = writes, [DISK_ALL_BYTES] = 4096 * writes, [DISK_DEPTH] = 128}};
    TEXT_COPY(disk->name, name);
    disks->is_measured = true;
    return disk;
}

static void a_guest_that_invents_a_slow_disk_gets_no_neighbour_blamed(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 100, 0, 0);
    scene->target->io_wait_ns = 850 * MS;
    add_disk(&scene->vm->guest.disks, "vda", 20, 850);
    struct list_row *device = add_disk(&scene->vm->host.storage, "sda", 20, 800);
    device->figures[DISK_ALL_REQUESTS] = 1020;
    VEC_PUSH(&scene->vm->host.storage_users,
             ((struct list_row){ROW_VM, 200, "batch", .figures = {4096, 1000}}));
    assert_int_equal(expect_first(scene, CAUSE_io_wait, "which the VM batch keeps busy")->layer, LAYER_HOST);
    /* The host saw its requests take next to no time, whatever latency the guest claims. */
    device->amount = 2 * MS;
    for (uint64_t writes = 1; writes < 1000000; writes *= 10) {
        scene->vm->guest.disks.items[0].figures[DISK_WRITES] = writes;
        assert_null(expect_first(scene, CAUSE_io_wait, "between the guest and the host")->culprit.kind);
    }
}

static void a_limit_is_named_for_a_wait_that_filled_a_part_of_the_span(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 50, 0, 0);
    scene->target->io_wait_ns = 400 * MS;
    add_disk(&scene->vm->guest.disks, "vda", 40, 400);
    add_disk(&scene->vm->host.storage, "sda", 40, 2);
    struct list_row *limit = VEC_ADD(&scene->vm->host.disk_limits);
    *limit = (struct list_row){ROW_LIMIT, LIMIT_IOPS, "iops-total=100",
                               .figures = {1000 * MS, [LIMIT_REACHED_NS] = 50 * MS, [LIMIT_VALUE] = 100}};
    assert_null(expect_first(scene, CAUSE_io_wait, "between the guest and the host")->culprit.kind);
    limit->figures[LIMIT_REACHED_NS] = 400 * MS;
    expect_first(scene, CAUSE_io_wait, "at the VMM's limit of 100 requests a second");
}

static void a_rate_that_matches_a_limit_by_chance_is_no_wait(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 50, 0, 0);
    add_disk(&scene->vm->host.storage, "sda", 8, 2);
    VEC_PUSH(&scene->vm->host.disk_limits,
             ((struct list_row){ROW_LIMIT, LIMIT_IOPS, "iops-total=8",
                                .figures = {1000 * MS, [LIMIT_REACHED_NS] = 1000 * MS, [LIMIT_VALUE] = 8}}));
    /* The guest's disks were idle. */
    scene->vm->guest.disks.is_measured = true;
    answer(scene);
    assert_false(delays_is_problem(&scene->vm->delays, CAUSE_io_wait));
    /* There is no agent, and the requests were for the host's swap. */
    scene->vm->has_guest = false;
    scene->vm->host.page_ins = 8;
    answer(scene);
    assert_false(delays_is_problem(&scene->vm->delays, CAUSE_io_wait));
    scene->vm->host.page_ins = 0;
    answer(scene);
    assert_true(delays_is_problem(&scene->vm->delays, CAUSE_io_wait));
}

static void storage_that_the_host_cannot_see_is_said_to_be_that(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 100, 0, 0);
    scene->target->io_wait_ns = 850 * MS;
    add_disk(&scene->vm->guest.disks, "vda", 20, 850);
    scene->vm->host.storage.is_measured = true;
    const struct cause *cause = expect_first(scene, CAUSE_io_wait, "the disk vda");
    assert_non_null(strstr(cause->evidence[1], "cannot see into this storage"));
}

static void an_asynchronous_page_fault_is_the_hosts(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 100, 0, 0);
    scene->target->blocked_ns = 850 * MS;
    scene->vm->host.page_ins = 0;
    expect_first(scene, CAUSE_sleeping, "asleep");
    scene->vm->host.page_ins = 800;
    expect_first(scene, CAUSE_host_memory, "bring its memory back");
}

static void swapping_is_no_disk_wait_where_only_its_reads_were_seen(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 100, 0, 0);
    scene->target->cpu_ns = scene->target->running_ns = scene->vm->guest.guest_busy_ns = 900 * MS;
    scene->vm->host.vcpu_blocked_ns = UNMEASURED;
    scene->vm->host.page_ins = 800;
    struct list_row *device = add_disk(&scene->vm->host.storage, "sda", 0, 800);
    device->figures[DISK_READS] = device->figures[DISK_ALL_REQUESTS] = 800;
    assert_true(fabs(expect_first(scene, CAUSE_host_memory, "memory back")->share - 0.89) < 0.01);
    assert_false(delays_is_problem(&scene->vm->delays, CAUSE_io_wait));
}

static void a_busy_vmm_thread_is_a_cause_only_with_requests(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 100, 0, 0);
    scene->target->io_wait_ns = 850 * MS;
    scene->vm->host.vmm_threads.is_measured = true;
    VEC_PUSH(&scene->vm->host.vmm_threads,
             ((struct list_row){ROW_THREAD, 100, "main loop", .amount = 990 * MS}));
    expect_first(scene, CAUSE_io_wait, "a disk");
    add_disk(&scene->vm->guest.disks, "vda", 9000, 850);
    scene->vm->guest.disk_requests = 9000;
    expect_first(scene, CAUSE_vmm, "\"main loop\", which is saturated");
}

static void drops_on_a_card_that_the_guest_does_not_use_cost_nothing(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 100, 0, 0);
    scene->vm->host.interfaces.is_measured = true;
    VEC_PUSH(&scene->vm->host.interfaces, ((struct list_row){ROW_DEVICE, 0, "tap0", .amount = 30}));
    expect_first(scene, CAUSE_sleeping, "asleep");
    scene->vm->host.interfaces.items[0].figures[INTERFACE_RX_PACKETS] = 100;
    scene->vm->host.interfaces.items[0].figures[INTERFACE_TX_PACKETS] = 100;
    expect_first(scene, CAUSE_network, "tap0");
}

static void a_sampled_wait_for_io_is_an_estimate(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 300, 0, 0);
    scene->target->io_wait_ns = 700 * MS;
    assert_false(expect_first(scene, CAUSE_io_wait, "")->is_estimate);
    scene->target->sleep_estimate_ns = 10 * MS;
    assert_false(expect_first(scene, CAUSE_io_wait, "")->is_estimate);
    scene->target->sleep_estimate_ns = 700 * MS;
    assert_true(expect_first(scene, CAUSE_io_wait, "")->is_estimate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE_TEST(a_guest_that_invents_a_slow_disk_gets_no_neighbour_blamed),
        SCENE_TEST(a_limit_is_named_for_a_wait_that_filled_a_part_of_the_span),
        SCENE_TEST(a_rate_that_matches_a_limit_by_chance_is_no_wait),
        SCENE_TEST(storage_that_the_host_cannot_see_is_said_to_be_that),
        SCENE_TEST(an_asynchronous_page_fault_is_the_hosts),
        SCENE_TEST(swapping_is_no_disk_wait_where_only_its_reads_were_seen),
        SCENE_TEST(a_busy_vmm_thread_is_a_cause_only_with_requests),
        SCENE_TEST(drops_on_a_card_that_the_guest_does_not_use_cost_nothing),
        SCENE_TEST(a_sampled_wait_for_io_is_an_estimate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
