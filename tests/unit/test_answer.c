#include <math.h>

#include "analysis/causes/answer.h"
#include "analysis/causes/split.h"
#include "analysis/merge/neighbours.h"
#include "model/disks.h"
#include "support/random.h"
#include "support/snapshots.h"
#include "support/unit.h"

#define MS NS_PER_MS

struct scene {
    struct snapshot snapshot;
    struct vm_snapshot *vm;
    struct target_snapshot *target;
    struct answer answer;
};

/* One second of a VM with one vCPU and one target. The times are in milliseconds. */
static void set_times(struct scene *scene, uint64_t running, uint64_t stolen, uint64_t queued)
{
    scene->target->cpu_ns = scene->vm->guest.guest_busy_ns = (running + stolen) * MS;
    scene->target->running_ns = scene->vm->host.vcpu_run_ns = running * MS;
    scene->target->stolen_ns = scene->vm->host.vcpu_wait_ns = stolen * MS;
    scene->target->queued_ns = queued * MS;
    scene->vm->guest.guest_idle_ns = 1000 * MS * scene->vm->vm.vcpus - scene->vm->guest.guest_busy_ns;
    scene->vm->guest.guest_steal_ns = stolen * MS;
}

/* A process of the guest that ran for so long, while the target waited for it. */
static struct list_row *add_rival(struct scene *scene, const char *name, uint64_t ms)
{
    struct list_row *rival = VEC_ADD(&scene->target->waited_for);
    *rival = (struct list_row){ROW_GUEST_PROCESS, 7, .amount = ms * MS};
    TEXT_COPY(rival->name, name);
    return rival;
}

static int make_scene(void **state)
{
    struct scene *scene = *state = NEW(struct scene);
    VEC_RESERVE(&scene->snapshot.vms, 2);
    scene->vm = snapshot_add_vm(&scene->snapshot, "shop", "1");
    snapshot_add_host(scene->vm, 100, 0, 0);
    scene->vm->has_guest = scene->vm->is_total = true;
    scene->vm->guest.span_ns = 1000 * MS;
    scene->vm->host.throttled_ns = 0;
    scene->target = snapshot_add_target(scene->vm, "nginx", 0);
    scene->target->kind = TARGET_NAME;
    scene->target->method = COUNTING_SHARED;
    scene->target->threads = 16;
    scene->target->guest_throttled_ns = scene->target->io_wait_ns = scene->target->queued_idle_ns = 0;
    return 0;
}

static int release(void **state)
{
    struct scene *scene = *state;
    answer_deinit(&scene->answer);
    snapshot_deinit(&scene->snapshot);
    free(scene);
    return 0;
}

static void answer(struct scene *scene)
{
    answer_deinit(&scene->answer);
    VEC_FREE(&scene->vm->neighbours);
    VEC_EACH(vm, &scene->snapshot.vms)
        splitter_advance(&(struct splitter){0}, vm);
    neighbours_note(scene->vm, &scene->snapshot, ROW_GUEST_PROCESS);
    answer_find(&scene->answer, scene->vm, scene->target);
}

static const char *advice_of(const struct scene *scene)
{
    static char text[CAUSE_ADVICE_SIZE];
    return cause_advice(scene->answer.causes.items, &scene->vm->vm, NULL, text);
}

static const struct cause *expect_first(struct scene *scene, enum cause_id code, const char *words)
{
    answer(scene);
    const struct cause *cause = &scene->answer.causes.items[0];
    assert_string_equal(cause_table[cause->id].code, cause_table[code].code);
    if (!strstr(cause->message, words))
        fail_msg("\"%s\" is not in \"%s\"", words, cause->message);
    return cause;
}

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

static void sleep_does_not_hide_a_real_wait(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 30, 0, 2);
    expect_first(scene, CAUSE_sleeping, "asleep");
    set_times(scene, 30, 0, 90);
    add_rival(scene, "updatedb", 90);
    expect_first(scene, CAUSE_guest_contention, "behind updatedb");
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
        expect_first(scene, CAUSE_not_enough_evidence, "contradict");
        *claims[i] = truth;
    }
    set_times(scene, 900, 0, 0);
    scene->vm->host.vcpu_run_ns = 100 * MS;
    expect_first(scene, CAUSE_not_enough_evidence, "contradict");
    scene->target = NULL;
    expect_first(scene, CAUSE_sleeping, "idle");
}

static void what_was_not_measured_is_not_guessed(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 200, 0, 0);
    scene->target->queued_ns = scene->target->guest_throttled_ns = scene->target->io_wait_ns = UNMEASURED;
    assert_true(fabs(expect_first(scene, CAUSE_not_enough_evidence, "cannot tell apart")->share - 0.8) <
                0.001);
    scene->vm->span_ns = 50 * MS;
    expect_first(scene, CAUSE_not_enough_evidence, "too short");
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

static void a_suggested_command_is_safe_to_paste(void **state)
{
    struct scene *scene = *state;
    set_times(scene, 1000, 0, 0);
    TEXT_COPY(scene->target->name, "a'; reboot #");
    expect_first(scene, CAUSE_own_work, "");
    assert_string_equal(advice_of(scene), "vmperf profile --vm shop -n 'a'\\''; reboot #'");
    TEXT_COPY(scene->target->argument, "php*");
    TEXT_COPY(scene->vm->vm.name, "a b");
    expect_first(scene, CAUSE_own_work, "");
    assert_string_equal(advice_of(scene), "vmperf profile --vm id:1 -n 'php*'");
    scene->target->kind = TARGET_TOP;
    expect_first(scene, CAUSE_own_work, "");
    assert_string_equal(advice_of(scene), "vmperf profile --vm id:1 -n 'php\\*'");
    TEXT_COPY(scene->target->argument, "-bash");
    expect_first(scene, CAUSE_own_work, "");
    assert_string_equal(advice_of(scene), "vmperf profile --vm id:1 --name=-bash");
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
        answer(scene);
        if (round % 2) {
            answer_deinit(&scene->answer);
            answer_find(&scene->answer, scene->vm, NULL);
        }
        double sum = 0;
        char advice[CAUSE_ADVICE_SIZE];
        VEC_EACH(cause, &scene->answer.causes) {
            assert_true(cause->share > 0 && cause->message[0] &&
                        cause_advice(cause, &scene->vm->vm, NULL, advice)[0]);
            assert_true(cause == scene->answer.causes.items || cause[-1].is_problem > cause->is_problem ||
                        cause[-1].share >= cause->share);
            sum += cause->share;
        }
        assert_true(sum > 0.85 && sum < 1.0001);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_scene, release)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_neighbour_is_named_with_its_busiest_process),
        TEST(a_guest_that_invents_a_slow_disk_gets_no_neighbour_blamed),
        TEST(a_limit_is_named_for_a_wait_that_filled_a_part_of_the_span),
        TEST(storage_that_the_host_cannot_see_is_said_to_be_that),
        TEST(an_asynchronous_page_fault_is_the_hosts),
        TEST(swapping_is_no_disk_wait_where_only_its_reads_were_seen),
        TEST(a_busy_vmm_thread_is_a_cause_only_with_requests),
        TEST(drops_on_a_card_that_the_guest_does_not_use_cost_nothing),
        TEST(a_share_of_the_guests_steal_is_an_estimate),
        TEST(a_wait_that_may_be_sleep_is_an_estimate),
        TEST(a_sampled_wait_for_io_is_an_estimate),
        TEST(sleep_does_not_hide_a_real_wait),
        TEST(a_guest_that_lies_is_not_believed),
        TEST(what_was_not_measured_is_not_guessed),
        TEST(a_service_that_also_sleeps_is_charged_its_wait_for_the_host),
        TEST(a_stall_of_the_vm_is_not_charged_to_the_process_that_it_caught),
        TEST(short_waits_for_idle_vcpus_are_no_problem),
        TEST(the_hot_function_is_the_innermost_that_has_most_samples),
        TEST(a_service_that_sleeps_only_between_requests_is_waiting_for_work),
        TEST(halt_polling_is_no_cause),
        TEST(the_advice_on_contention_fits_the_rival_and_the_guest),
        TEST(a_process_is_named_only_for_much_of_a_wait),
        TEST(devices_are_named_in_plain_words_with_advice_that_fits),
        TEST(our_own_exits_are_no_cause_but_a_guest_cannot_claim_them_all),
        TEST(a_suggested_command_is_safe_to_paste),
        TEST(any_figures_give_ordered_shares_that_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
