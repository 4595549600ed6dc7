#include <sys/stat.h>
#include <sys/syscall.h>

#include "analysis/count.h"
#include "analysis/merge/host_sums.h"
#include "base/scope.h"
#include "base/text.h"
#include "collect/vmm/host.h"
#include "collect/vmm/mode_split.h"
#include "collect/vmm/throttle.h"
#include "collect/vmm/vmm_requests.h"
#include "privileged/cpu_groups.h"
#include "privileged/discover/vcpu_clues.h"
#include "privileged/exit_counters.h"
#include "privileged/mediated.h"
#include "support/scratch.h"
#include "support/unit.h"

#define ANY VCPU_UNNUMBERED

static char folder[] = "/tmp/vmperf-host-XXXXXX";

/* Makes the file's directories too. */
static void put(const char *name, const char *text)
{
    char path[256];
    TEXT_FORMAT(path, "%s/%s", folder, name);
    for (char *slash = path + sizeof folder; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    AUTO_FCLOSE FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
}

static void vcpu_names(void **state)
{
    (void)state;
    uint32_t vcpu;
    static const char *const named[] = {"CPU 12/KVM", "fc_vcpu 12", "vcpu12", "crosvm_vcpu12", "kvm-vcpu-12"};
    for (size_t i = 0; i < ARRAY_COUNT(named); i++) {
        assert_true(vcpu_clue_from_name(named[i], &vcpu));
        assert_int_equal(vcpu, 12);
    }
    static const char *const others[] = {"CPU 0/TCG",    "vcpu",           "vcpu-1",
                                         "vcpu1-helper", "vcpu4294967296", "qemu"};
    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        assert_false(vcpu_clue_from_name(others[i], &vcpu));
}

static void vcpu_behaviour(void **state)
{
    (void)state;
    char text[256];
    TEXT_FORMAT(text, "%d 0x1b 0xae80 0x0 0x0 0x0 0x0 0x7f10 0x7f20\n", SYS_ioctl);
    assert_int_equal(vcpu_clue_from_syscall(text), 27);
    TEXT_FORMAT(text, "%d 0x1b 0x5401 0x0\n", SYS_ioctl);
    assert_int_equal(vcpu_clue_from_syscall(text), -1);
    assert_int_equal(vcpu_clue_from_syscall("running\n"), -1);
    assert_int_equal(vcpu_clue_from_syscall(""), -1);

    for (int nonzero = 42; nonzero <= 44; nonzero++) {
        TEXT_COPY(text, "9 (a) 1 1 (b) R");
        for (int field = 4; field <= 52; field++)
            TEXT_APPEND(text, " %d", field == nonzero);
        assert_int_equal(vcpu_clue_from_stat(text), nonzero == 43);
    }
    assert_false(vcpu_clue_from_stat("9 (a) R 1"));

    const char *leader = "8 (qemu-system-x86) S 1 8 8 0 -1 4194560 0";
    assert_true(vcpu_clue_is_kernel_worker("9 (kvm-nx-lpage-re) S 1 8 8 0 -1 4210752 0", leader));
    assert_false(vcpu_clue_is_kernel_worker("9 (qemu-system-x86) R 1 8 8 0 -1 4194369 0", leader));
    /* An older kernel, on which all have the bit 0x4000. */
    leader = "8 (qemu-system-x86) S 1 8 8 0 -1 4210944 0";
    assert_false(vcpu_clue_is_kernel_worker("9 (qemu-system-x86) R 1 8 8 0 -1 4210753 0", leader));
}

static void numbers_are_deduced_and_not_guessed(void **state)
{
    (void)state;
    static const struct {
        uint32_t given[3], deduced[3];
        size_t vcpus;
        bool in_order;
    } cases[] = {
        {{2, ANY, 0}, {2, 1, 0}, 3, false},  {{ANY, ANY, 2}, {ANY, ANY, 2}, 3, false},
        {{ANY, ANY, 2}, {0, 1, 2}, 3, true}, {{ANY, ANY, 0}, {ANY, ANY, 0}, 3, true},
        {{0, 1, ANY}, {0, 1, ANY}, 4, true},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct vcpu_thread threads[3];
        for (size_t j = 0; j < 3; j++)
            threads[j].vcpu = cases[i].given[j];
        vcpu_clues_deduce(&(vcpu_thread_vec){threads, 3, 3}, cases[i].vcpus, cases[i].in_order);
        for (size_t j = 0; j < 3; j++)
            assert_int_equal(threads[j].vcpu, cases[i].deduced[j]);
    }
}

static void no_counter_is_pinned_and_none_counts_a_mediated_guest(void **state)
{
    (void)state;
    struct perf_event_attr event = {.pinned = 1, .exclusive = 1}, members[2];
    assert_int_equal(host_counter_attributes(&event, true, false, members), 2);
    for (size_t i = 0; i < 2; i++) {
        assert_false(members[i].pinned || members[i].exclusive || members[i].exclude_guest);
        assert_int_equal(members[i].exclude_host, i);
    }
    assert_int_equal(host_counter_attributes(&event, true, true, members), 1);
    assert_true(members[0].exclude_guest);
}

static void host_mode_is_the_rest_and_turns_are_scaled(void **state)
{
    (void)state;
    struct mode_split step = {0}, total = {0};
    struct mode_split_last last = {0};
    mode_split_add(&step, &last, (struct perf_value){100, 80, 40}, (struct perf_value){90, 80, 40}, false);
    assert_true(mode_split_add_step(&total, &step, 2));
    assert_int_equal(total.guest.scaled, 180);
    assert_int_equal(total.host.scaled, 20);
}

static void counters_that_take_turns_are_scaled_before_they_are_subtracted(void **state)
{
    (void)state;
    struct mode_split step = {0}, total = {0};
    mode_split_add_apart(&step, &(struct mode_split_last){0}, (struct perf_value){450, 100, 45},
                         (struct perf_value){495, 100, 55});
    assert_true(mode_split_add_step(&total, &step, 2));
    assert_true(total.guest.scaled == 900 && total.host.scaled == 100 && total.host.running_ns == 45);
}

static void what_a_guest_left_of_the_counters_is_no_sample(void **state)
{
    (void)state;
    for (size_t sharers = 2; sharers <= 4; sharers += 2) {
        struct mode_split step = {0}, total = {0};
        struct mode_split_last last = {0};
        mode_split_add(&step, &last, (struct perf_value){100, 1000, 250}, (struct perf_value){10, 1000, 250},
                       false);
        assert_int_equal(mode_split_add_step(&total, &step, sharers), sharers == 4);
        assert_int_equal(total.host.scaled, sharers == 4 ? 360 : 0);
    }
}

static void a_moment_between_two_clocks_is_not_multiplexing(void **state)
{
    (void)state;
    for (uint64_t missed = 50; missed <= 500; missed *= 10) {
        struct mode_split step = {0};
        mode_split_add(&step, &(struct mode_split_last){0},
                       (struct perf_value){9000, 100000, 100000 - missed},
                       (struct perf_value){4000, 100000, 100000 - missed}, false);
        assert_int_equal(step.guest.enabled_ns - step.guest.running_ns, missed == 50 ? 0 : 500);
        assert_int_equal(step.guest.scaled, missed == 50 ? 4000 : 4020);
    }
}

static void only_known_kernels_get_events_on_vcpu_threads(void **state)
{
    (void)state;
    static const char *const safe[] = {"5.10.0-35-amd64", "6.1.0-59-amd64", "6.12.3", "6.14.8-2-pve",
                                       "7.0.0"};
    static const char *const unknown[] = {"5.14.0-503.el9.x86_64", "5.15.0", "6.2.16",
                                          "6.8.12-4-pve",          "6.11.0", ""};
    for (size_t i = 0; i < ARRAY_COUNT(safe); i++)
        assert_true(exit_counters_are_safe("x86_64", safe[i]));
    for (size_t i = 0; i < ARRAY_COUNT(unknown); i++)
        assert_true(!exit_counters_are_safe("x86_64", unknown[i]) &&
                    exit_counters_are_safe("aarch64", unknown[i]));
}

static void a_span_that_was_unseen_is_left_out_whole(void **state)
{
    (void)state;
    for (uint64_t running = 0; running <= 500; running += 500) {
        struct mode_split step = {0}, total = {0};
        struct mode_split_last vcpu = {0};
        struct perf_value both = {running, 1000, running}, guest = {running / 10, 1000, running};
        mode_split_add(&step, &vcpu, both, guest, running > 0);
        assert_false(mode_split_add_step(&total, &step, 2));
        assert_int_equal(total.guest.running_ns + total.host.raw, 0);
        assert_int_equal(total.guest.unscheduled_ns, 1000);

        /* Once it has counters to itself again, it is exact. */
        step = (struct mode_split){0};
        both = (struct perf_value){both.raw + 70, 1100, running + 100};
        guest = (struct perf_value){guest.raw + 60, 1100, running + 100};
        mode_split_add(&step, &vcpu, both, guest, true);
        assert_true(mode_split_add_step(&total, &step, 2));
        assert_int_equal(total.guest.raw, 60);
        assert_int_equal(total.host.raw, 10);
    }
    assert_true(mode_split_breaks_when_multiplexed("aarch64", "6.1.0-59-arm64"));
    assert_true(mode_split_breaks_when_multiplexed("aarch64", "5.15.0"));
    assert_false(mode_split_breaks_when_multiplexed("aarch64", "6.12.3"));
    assert_false(mode_split_breaks_when_multiplexed("x86_64", "5.10.0"));
}

/* As for a VM that starts during a run, and whose agent first probes the vPMU with all the counters. */
static void an_unseen_start_is_scaled_for_unless_it_is_most_of_the_total(void **state)
{
    (void)state;
    struct host_snapshot sum = {0};
    host_sums_start(&sum);
    struct reading before = {0}, now = {.enabled_ns = 1000, .unscheduled_ns = 1000};
    for (uint64_t seen_ns = 0; seen_ns < 4000; seen_ns += 400) {
        struct host_event_count event = {.name = "instructions", .guest = count_between(&before, &now)};
        host_sums_add(&sum, &(struct host_snapshot){.events = {&event, 1, 1}}, (bool[FIGURE_COUNT]){0});
        event = sum.events.items[0];
        host_sums_finish(&(struct host_snapshot){.events = {&event, 1, 1}});
        assert_int_equal(event.guest.status, seen_ns < 1000 ? EVENT_NOT_COUNTED : EVENT_SCALED);
        assert_int_equal(event.guest.value, seen_ns < 1000 ? UNMEASURED : 2 * (1000 + seen_ns));
        before = now;
        now.raw = now.scaled += 800;
        now.enabled_ns += 400;
        now.running_ns += 400;
    }
    VEC_FREE(&sum.events);
}

static void the_mediated_vpmu_is_seen(void **state)
{
    (void)state;
    assert_false(host_vpmu_is_mediated_in(folder));
    put("kvm_intel/parameters/enable_mediated_pmu", "N\n");
    assert_false(host_vpmu_is_mediated_in(folder));
    put("kvm_amd/parameters/enable_mediated_pmu", "Y\n");
    assert_true(host_vpmu_is_mediated_in(folder));
}

static void events_that_mislead_or_harm_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"cycles:D", "pinned"}, {"task-clock", "guest mode"}, {"instrutions", "instructions"}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct event_spec event = {0};
        TEXT_COPY(event.name, cases[i][0]);
        struct broker_plan plan = {0};
        struct error error;
        assert_int_equal(host_source_plan(&plan, &(event_spec_vec){&event, 1, 1}, false, &error), -1);
        assert_non_null(strstr(error.text, cases[i][1]));
        assert_false(plan.allows[REQUEST_START_HOST_EVENTS]);
        broker_plan_deinit(&plan);
    }
}

static void cgroups_are_found(void **state)
{
    (void)state;
    static const char cgroups[] = "5:cpuset:/other\n4:cpu,cpuacct:/machine/a:b\n0::/machine.slice/vm\n";
    struct cgroup_mount mount;
    char directory[CGROUP_PATH_SIZE];
    cgroup_mount_parse("30 1 0:26 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n", &mount);
    assert_true(cgroup_directory_parse(&mount, cgroups, directory));
    assert_string_equal(directory, "/sys/fs/cgroup/machine.slice/vm");
    assert_true(cgroup_directory_parse(&mount, "0::/\n", directory));
    assert_string_equal(directory, "/sys/fs/cgroup");
    assert_false(cgroup_directory_parse(&mount, "0::/../../vm\n", directory));

    cgroup_mount_parse("30 1 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
                       "31 1 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
                       "32 1 0:28 /machine /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
                       &mount);
    assert_true(cgroup_directory_parse(&mount, cgroups, directory));
    assert_string_equal(directory, "/sys/fs/cgroup/cpu/a:b");
    assert_false(cgroup_directory_parse(&mount, "4:cpu:/machinery\n", directory));

    cgroup_mount_parse("1 1 0:1 / / rw - ext4 /dev/vda rw\n", &mount);
    assert_false(cgroup_directory_parse(&mount, cgroups, directory));
}

static uint64_t total_of(struct throttle *throttle)
{
    struct list quotas = {0};
    uint64_t total_ns = throttle_total(throttle, &quotas);
    VEC_FREE(&quotas);
    return total_ns;
}

static uint64_t throttle_read(struct throttle *throttle)
{
    throttle_sample(throttle);
    return total_of(throttle);
}

static void put_throttled(const char *cgroup, const char *quota, int microseconds)
{
    char name[128], text[128];
    TEXT_FORMAT(name, "v2/%s/cpu.max", cgroup);
    put(name, quota);
    TEXT_FORMAT(name, "v2/%s/cpu.stat", cgroup);
    TEXT_FORMAT(text, "usage_usec 5\nnr_throttled 3\nthrottled_usec %d\n", microseconds);
    put(name, text);
}

static void quotas_at_every_level_count_once(void **state)
{
    (void)state;
    static const char cgroups[] = "0::/vm/vcpu0\n\0"
                                  "0::/vm/vcpu1\n";
    struct cgroup_mount mount = {.root = "/"};
    TEXT_FORMAT(mount.directory, "%s/v2", folder);
    struct throttle throttle = {0};
    throttle_follow(&throttle, &mount, cgroups, sizeof cgroups);
    assert_int_equal(throttle_read(&throttle), UNMEASURED);

    put_throttled("vm", "max 100000\n", 1000);
    put_throttled("vm/vcpu0", "5000 100000\n", 1000);
    put_throttled("vm/vcpu1", "5000 100000\n", 1000);
    throttle_follow(&throttle, &mount, cgroups, sizeof cgroups);
    assert_int_equal(throttle_read(&throttle), 0);

    put_throttled("vm/vcpu0", "5000 100000\n", 1010);
    put_throttled("vm/vcpu1", "5000 100000\n", 1020);
    assert_int_equal(throttle_read(&throttle), 30000);

    /* The parent gets a quota, and stops the same threads as a child's does. */
    put_throttled("vm", "5000 100000\n", 1100);
    put_throttled("vm/vcpu0", "5000 100000\n", 1050);
    throttle_follow(&throttle, &mount, cgroups, sizeof cgroups);
    assert_int_equal(throttle_read(&throttle), 130000);
    throttle_deinit(&throttle);
}

static void version_1_counts_nanoseconds(void **state)
{
    (void)state;
    static const char cgroups[] = "3:cpu:/vm\n";
    struct cgroup_mount mount = {.is_v1 = true, .root = "/"};
    TEXT_FORMAT(mount.directory, "%s/v1", folder);
    put("v1/vm/cpu.cfs_quota_us", "20000\n");
    put("v1/vm/cpu.stat", "nr_periods 1\nthrottled_time 500\n");
    struct throttle throttle = {0};
    throttle_follow(&throttle, &mount, cgroups, sizeof cgroups);
    put("v1/vm/cpu.stat", "nr_periods 2\nthrottled_time 777\n");
    assert_int_equal(throttle_read(&throttle), 277);
    throttle_deinit(&throttle);
}

static void a_late_quota_and_a_move_are_caught_up_with(void **state)
{
    (void)state;
    struct cgroup_mount mount = {.root = "/"};
    TEXT_FORMAT(mount.directory, "%s/v2", folder);
    static const char before[] = "0::/late\n";
    struct throttle throttle = {0};
    put_throttled("late", "max 100000\n", 0);
    throttle_follow(&throttle, &mount, before, sizeof before);
    put_throttled("late", "5000 100000\n", 400);
    assert_false(throttle_look_for_quotas(&throttle, &mount, before, 0));
    struct list quotas = {0};
    assert_int_equal(throttle_total(&throttle, &quotas), 400000);
    assert_true(quotas.is_measured && quotas.count == 1 && text_ends_with(quotas.items[0].name, "/late"));
    assert_int_equal(quotas.items[0].figures[QUOTA_NS], 5000000);
    assert_int_equal(quotas.items[0].figures[QUOTA_PERIOD_NS], 100000000);
    VEC_FREE(&quotas);
    put_throttled("late", "5000 100000\n", 500);
    assert_int_equal(throttle_read(&throttle), 500000);

    /* Of a cgroup that was throttled long before the VM joined it, only what the VM has waited can be its
     * own. */
    put_throttled("old", "5000 100000\n", 9000000);
    assert_true(throttle_look_for_quotas(&throttle, &mount, "0::/old\n", 70000));
    assert_int_equal(total_of(&throttle), 570000);
    throttle_deinit(&throttle);
}

static void a_cgroup_that_cannot_be_read_is_not_unthrottled(void **state)
{
    (void)state;
    static const char cgroups[] = "0::/open/closed\n";
    struct cgroup_mount mount = {.root = "/"};
    TEXT_FORMAT(mount.directory, "%s/v2", folder);
    put_throttled("open", "max 100000\n", 0);
    /* One that has just been removed hides nothing. */
    struct throttle throttle = {0};
    throttle_follow(&throttle, &mount, cgroups, sizeof cgroups);
    assert_int_equal(throttle_read(&throttle), 0);

    put("v2/open/closed", "a file, which not even root can look into");
    throttle_follow(&throttle, &mount, cgroups, sizeof cgroups);
    assert_int_equal(throttle_read(&throttle), UNMEASURED);
    throttle_deinit(&throttle);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vcpu_names),
        cmocka_unit_test(vcpu_behaviour),
        cmocka_unit_test(numbers_are_deduced_and_not_guessed),
        cmocka_unit_test(no_counter_is_pinned_and_none_counts_a_mediated_guest),
        cmocka_unit_test(host_mode_is_the_rest_and_turns_are_scaled),
        cmocka_unit_test(counters_that_take_turns_are_scaled_before_they_are_subtracted),
        cmocka_unit_test(what_a_guest_left_of_the_counters_is_no_sample),
        cmocka_unit_test(a_moment_between_two_clocks_is_not_multiplexing),
        cmocka_unit_test(only_known_kernels_get_events_on_vcpu_threads),
        cmocka_unit_test(a_span_that_was_unseen_is_left_out_whole),
        cmocka_unit_test(an_unseen_start_is_scaled_for_unless_it_is_most_of_the_total),
        cmocka_unit_test(the_mediated_vpmu_is_seen),
        cmocka_unit_test(events_that_mislead_or_harm_are_refused),
        cmocka_unit_test(cgroups_are_found),
        cmocka_unit_test(quotas_at_every_level_count_once),
        cmocka_unit_test(version_1_counts_nanoseconds),
        cmocka_unit_test(a_late_quota_and_a_move_are_caught_up_with),
        cmocka_unit_test(a_cgroup_that_cannot_be_read_is_not_unthrottled),
    };
    if (!mkdtemp(folder))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return scratch_remove(folder) < 0 || failures;
}
