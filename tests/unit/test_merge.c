#include "support/unit.h"

#include <math.h>

#include "analysis/count.h"
#include "analysis/figures.h"
#include "analysis/merge/merge.h"
#include "analysis/merge/totals.h"
#include "base/clock.h"
#include "base/text.h"
#include "support/random.h"

/* One VM with one target and one event, whose readings a test changes between ticks. */
struct rig {
    struct merge *merge;
    struct sample sample;
    struct vm_sample *vm;
    struct guest_reading guest;
    struct target_reading *target;
    struct reading *event;
    struct snapshot totals;
};

static int set_up(void **state)
{
    struct rig *rig = *state = NEW(struct rig);
    rig->merge = merge_create(true);
    rig->vm = VEC_ADD(&rig->sample.vms);
    *rig->vm = (struct vm_sample){.vm = {.name = "web1", .id = "1", .pid = 10}, .guest = &rig->guest};
    rig->guest.epoch = 1;
    rig->guest.first = true;
    TEXT_COPY(VEC_ADD(&rig->guest.events)->name, "page-faults");
    rig->target = VEC_ADD(&rig->guest.targets);
    TEXT_COPY(rig->target->name, "app");
    rig->event = VEC_ADD(&rig->target->events);
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    merge_destroy(rig->merge);
    VEC_FREE(&rig->sample.vms);
    guest_reading_deinit(&rig->guest);
    snapshot_deinit(&rig->totals);
    free(rig);
    return 0;
}

static void work(struct rig *rig, uint64_t amount)
{
    rig->event->raw += amount;
    rig->event->scaled += amount;
    rig->event->enabled_ns += 1000;
    rig->event->running_ns += 1000;
    rig->target->watched_ns += NS_PER_SECOND;
}

static void restart_counting(struct rig *rig)
{
    *rig->event = (struct reading){0};
    rig->target->watched_ns = 0;
}

static const struct vm_snapshot *tick(struct rig *rig)
{
    static const struct vm_snapshot none;
    const struct snapshot *interval = merge_add(rig->merge, &rig->sample);
    rig->sample.elapsed_ns += NS_PER_SECOND;
    rig->guest.first &= !rig->vm->guest;
    return interval->vms.count ? &interval->vms.items[0] : &none;
}

static const struct vm_snapshot *total(struct rig *rig)
{
    snapshot_deinit(&rig->totals);
    merge_totals(rig->merge, &rig->totals);
    assert_int_equal(rig->totals.vms.count, 1);
    return &rig->totals.vms.items[0];
}

static const struct target_snapshot *target_of(const struct vm_snapshot *vm)
{
    if (!vm->targets.count)
        abort();
    return &vm->targets.items[0];
}

static const struct count *count_of(const struct vm_snapshot *vm)
{
    return &target_of(vm)->events.items[0].count;
}

static void late_readings_lose_nothing(void **state)
{
    struct rig *rig = *state;
    struct random random = random_seeded(1);
    work(rig, 999);
    assert_int_equal(tick(rig)->targets.count, 0);
    uint64_t truth = 0, summed = 0;
    for (int round = 1; round <= 500; round++) {
        uint64_t amount = random_below(&random, 1000);
        truth += amount;
        work(rig, amount);
        bool late = round < 500 && random_chance(&random, 0.3);
        rig->vm->guest = late ? NULL : &rig->guest;
        uint64_t value = count_of(tick(rig))->value;
        assert_int_equal(value == UNMEASURED, late);
        summed += late ? 0 : value;
        assert_int_equal(target_of(total(rig))->incomplete, late ? INCOMPLETE_AGENT_LATE : INCOMPLETE_NONE);
    }
    assert_int_equal(summed, truth);
    assert_int_equal(count_of(total(rig))->value, truth);
    assert_int_equal(count_of(total(rig))->status, EVENT_COUNTED);
    assert_int_equal(target_of(total(rig))->span_ns, 500 * NS_PER_SECOND);
}

static void a_new_epoch_counts_from_zero_and_is_marked(void **state)
{
    struct rig *rig = *state;
    work(rig, 5000);
    tick(rig);
    work(rig, 7);
    assert_int_equal(target_of(tick(rig))->incomplete, INCOMPLETE_NONE);
    restart_counting(rig);
    rig->guest.epoch++;
    rig->guest.first = true;
    work(rig, 3);
    const struct vm_snapshot *interval = tick(rig);
    assert_int_equal(count_of(interval)->value, 3);
    assert_int_equal(target_of(interval)->incomplete, INCOMPLETE_LINK_LOST);
    assert_int_equal(count_of(total(rig))->value, 10);
    assert_int_equal(target_of(total(rig))->incomplete, INCOMPLETE_LINK_LOST);
}

static void an_epoch_joined_in_the_middle_gives_no_spike(void **state)
{
    struct rig *rig = *state;
    work(rig, 5000);
    rig->guest.first = false;
    rig->vm->guest = NULL;
    tick(rig);
    rig->vm->guest = &rig->guest;
    assert_int_equal(count_of(tick(rig))->value, UNMEASURED);
    work(rig, 7);
    assert_int_equal(count_of(tick(rig))->value, 7);
}

static void a_counter_that_goes_back_is_null_and_not_zero(void **state)
{
    struct rig *rig = *state;
    work(rig, 5000);
    tick(rig);
    rig->event->raw = 1;
    assert_int_equal(count_of(tick(rig))->value, UNMEASURED);
    work(rig, 7);
    assert_int_equal(count_of(tick(rig))->value, 7);
    assert_int_equal(target_of(total(rig))->incomplete, INCOMPLETE_READ_FAILED);
}

static void a_restarted_vm_keeps_its_total_from_a_new_baseline(void **state)
{
    struct rig *rig = *state;
    struct host_reading host = {.vcpu_run_ns = 900, .vcpu_wait_ns = UNMEASURED};
    rig->vm->host = &host;
    tick(rig);
    host.vcpu_run_ns = 1000;
    tick(rig);
    rig->vm->vm.pid++;
    host.vcpu_run_ns = 5;
    assert_false(tick(rig)->has_host);
    host.vcpu_run_ns = 25;
    host.vmm_run_ns = UNMEASURED;
    tick(rig);
    assert_int_equal(total(rig)->host.vcpu_run_ns, 120);
    assert_int_equal(total(rig)->host.vcpu_wait_ns, UNMEASURED);
    assert_int_equal(total(rig)->host.vmm_run_ns, UNMEASURED);
    assert_int_equal(total(rig)->span_ns, 2 * NS_PER_SECOND);
    assert_int_equal(target_of(total(rig))->incomplete, INCOMPLETE_LINK_LOST);
}

static void the_interval_in_which_a_vm_ends_is_left_out_of_its_times(void **state)
{
    struct rig *rig = *state;
    struct host_reading host = {0};
    rig->vm->host = &host;
    tick(rig);
    host.vcpu_run_ns = NS_PER_SECOND / 2;
    host.throttled_ns = 7;
    tick(rig);
    host.vcpu_run_ns = host.vcpu_wait_ns = host.vmm_run_ns = host.throttled_ns = UNMEASURED;
    assert_int_equal(vm_snapshot_timed_ns(tick(rig)), UNMEASURED);
    assert_int_equal(total(rig)->span_ns, 2 * NS_PER_SECOND);
    assert_int_equal(vm_snapshot_timed_ns(total(rig)), NS_PER_SECOND);
    assert_true(figure_rate(FIGURE_vcpu_run_ns, total(rig), NULL) == 0.5);
    assert_int_equal(total(rig)->host.throttled_ns, 7);
}

static void a_vcpu_that_becomes_known_brings_no_earlier_time(void **state)
{
    struct rig *rig = *state;
    struct host_reading host = {.vcpu_run_ns = UNMEASURED};
    struct vcpu_times vcpu = {.run_ns = 5 * NS_PER_SECOND};
    rig->vm->host = &host;
    tick(rig);
    host = (struct host_reading){.vcpu_run_ns = vcpu.run_ns, .by_vcpu = {&vcpu, 1, 1}};
    assert_int_equal(tick(rig)->host.by_vcpu.items[0].run_ns, UNMEASURED);
    host.vcpu_run_ns = vcpu.run_ns += 100;
    tick(rig);
    assert_int_equal(total(rig)->host.by_vcpu.items[0].run_ns, 100);
    assert_int_equal(vm_snapshot_timed_ns(total(rig)), NS_PER_SECOND);
}

/* A steady rate of 3 a nanosecond, seen for random shares of the time and in some intervals not at all. */
static void multiplexed_totals_estimate_the_true_count(void **state)
{
    (void)state;
    struct random random = random_seeded(2);
    for (int round = 0; round < 200; round++) {
        struct count sum = count_sum_start();
        for (int interval = 0; interval < 20; interval++) {
            struct reading now = {.enabled_ns = 1000,
                                  .unscheduled_ns = interval % 3 ? random_below(&random, 500) : 1000};
            now.running_ns = now.unscheduled_ns < 1000 ? 1 + random_below(&random, 400) : 0;
            now.raw = 3 * now.running_ns;
            now.scaled = 3 * (now.enabled_ns - now.unscheduled_ns);
            struct count count = count_between(&(struct reading){0}, &now);
            assert_int_equal(count.status, now.running_ns ? EVENT_SCALED : EVENT_NOT_COUNTED);
            assert_int_equal(count.value, now.running_ns ? 3000 : UNMEASURED);
            count_sum_add(&sum, &count);
        }
        count_sum_finish(&sum);
        assert_int_equal(sum.value, 60000);
        assert_true(sum.status == EVENT_SCALED && sum.coverage > 0 && sum.coverage < 0.4);
    }
}

static void idle_zeroes_do_not_make_an_uncounted_total_zero(void **state)
{
    (void)state;
    const struct reading zero = {0}, starved = {.enabled_ns = 9, .unscheduled_ns = 9};
    struct count sum = count_sum_start(), idle = count_between(&zero, &zero),
                 busy = count_between(&zero, &starved);
    assert_true(idle.status == EVENT_COUNTED && idle.value == 0);
    count_sum_add(&sum, &idle);
    count_sum_add(&sum, &busy);
    count_sum_finish(&sum);
    assert_true(sum.status == EVENT_NOT_COUNTED && sum.value == UNMEASURED);
}

static void process_rows_and_the_remainder_add_up(void **state)
{
    struct rig *rig = *state;
    rig->guest.per_process = true;
    tick(rig);
    struct process_reading *process = VEC_ADD(&rig->target->by_process);
    process->pid = 7;
    struct reading *own = VEC_ADD(&process->events);
    /* Two processes bear the pid in turn. */
    for (uint64_t life = 1; life <= 2; life++) {
        process->start_ticks = life;
        own->raw = 30 * life;
        work(rig, 100);
        assert_int_equal(target_of(tick(rig))->by_process.items[1].events.items[0].count.value,
                         100 - 30 * life);
    }
    const struct target_snapshot *target = target_of(total(rig));
    const uint64_t expected[][2] = {{7, 30}, {7, 60}, {0, 110}};
    assert_int_equal(target->by_process.count, 3);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(target->by_process.items[i].pid, expected[i][0]);
        assert_int_equal(target->by_process.items[i].events.items[0].count.value, expected[i][1]);
    }
}

static void endless_top_names_are_bounded_and_still_summed(void **state)
{
    struct rig *rig = *state;
    rig->target->kind = TARGET_TOP;
    tick(rig);
    for (int i = 0; i < TOTALS_TARGETS_MAX + 50; i++) {
        TEXT_FORMAT(rig->target->name, "name%d", i);
        restart_counting(rig);
        work(rig, 2);
        tick(rig);
    }
    const struct vm_snapshot *vm = total(rig);
    assert_int_equal(vm->targets.count, TOTALS_TARGETS_MAX + 1);
    assert_int_equal(vm->targets.items[TOTALS_TARGETS_MAX].events.items[0].count.value, 100);
    assert_int_equal(vm->targets.items[TOTALS_TARGETS_MAX].incomplete, INCOMPLETE_LIMIT);
}

static void exits_are_the_spans_own(void **state)
{
    struct rig *rig = *state;
    struct exits exits = {.total = 1000};
    rig->vm->exits = &exits;
    struct exit_reason *cpuid = VEC_ADD(&exits.reasons);
    *cpuid = (struct exit_reason){"cpuid", 1000, 9000000,
                                  .histogram = memory_allocate(EXIT_BUCKETS, sizeof(uint64_t))};
    cpuid->histogram[exit_bucket_of(9000)] = 1000;
    tick(rig);
    for (int round = 0; round < 2; round++) {
        exits.total += 12;
        exits.lost += 2;
        cpuid->count += 10;
        cpuid->time_ns += 15000;
        cpuid->histogram[exit_bucket_of(1500)] += 10;
        tick(rig);
    }
    assert_int_equal(tick(rig)->exits.reasons.count, 0);
    const struct exits *sum = &total(rig)->exits;
    assert_true(sum->total == 24 && sum->lost == 4);
    assert_true(sum->reasons.items[0].count == 20 && sum->reasons.items[0].time_ns == 30000);
    assert_in_range(exit_reason_percentile(&sum->reasons.items[0], 0.99), 1320, 1680);
    exits_deinit(&exits);
}

static void a_percentile_is_within_its_stated_error(void **state)
{
    (void)state;
    struct random random = random_seeded(3);
    for (int round = 0; round < 5000; round++) {
        uint64_t histogram[EXIT_BUCKETS] = {0};
        uint64_t ns = 128 + (random_below(&random, 20 * NS_PER_SECOND) >> random_below(&random, 30));
        histogram[exit_bucket_of(ns)] = 1;
        uint64_t estimate = exit_reason_percentile(&(struct exit_reason){.histogram = histogram}, 0.5);
        assert_true(fabs((double)estimate / (double)ns - 1) <= 0.125);
    }
}

static void steal_is_not_shown_as_the_cost_of_exits(void **state)
{
    (void)state;
    /* 1,000 interrupts of about 10 us. At some of them the vCPU lost its CPU, for half a second in all. */
    uint64_t histogram[EXIT_BUCKETS] = {0};
    histogram[exit_bucket_of(10000)] = 1000;
    struct exit_reason interrupt = {"interrupt", 1000, 510 * NS_PER_MS, .histogram = histogram};
    struct vm_snapshot vm = {.span_ns = NS_PER_SECOND,
                             .vm.vcpus = 1,
                             .has_host = true,
                             .has_exits = true,
                             .host = {.vcpu_run_ns = 500 * NS_PER_MS, .vcpu_wait_ns = 500 * NS_PER_MS},
                             .exits.reasons = {&interrupt, 1, 1}};
    assert_true(fabs(figure_rate(FIGURE_exit_overhead, &vm, NULL) - 0.01) < 0.002);
    assert_true(figure_is_estimate(FIGURE_exit_overhead, &vm, NULL));
    /* The waits came after idle exits instead. */
    interrupt.time_ns = 10 * NS_PER_MS;
    assert_true(fabs(figure_rate(FIGURE_exit_overhead, &vm, NULL) - 0.01) < 0.002);
    vm.host.vcpu_wait_ns = 0;
    assert_false(figure_is_estimate(FIGURE_exit_overhead, &vm, NULL));
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static void pauses_are_not_shown_as_the_cost_of_exits(void **state)
{
    (void)state;
    struct random random = random_seeded(5);
    for (int round = 0; round < 500; round++) {
        /* Exits of about 10 us take 5% of a second. Between them the VM is paused, from 20 ms to a minute at
         * a time. */
        uint64_t histogram[EXIT_BUCKETS] = {0}, paused_ns = 0, pauses = 1 + random_below(&random, 20);
        histogram[exit_bucket_of(10000)] = 5000;
        for (uint64_t i = 0; i < pauses; i++) {
            uint64_t ns = (20 + random_below(&random, 1 << random_below(&random, 17))) * NS_PER_MS;
            histogram[exit_bucket_of(ns)]++;
            paused_ns += ns;
        }
        struct exit_reason reason = {"interrupt", 5000 + pauses, 50 * NS_PER_MS + paused_ns,
                                     .histogram = histogram};
        struct vm_snapshot vm = {.span_ns = NS_PER_SECOND + paused_ns,
                                 .vm.vcpus = 1,
                                 .has_host = true,
                                 .has_exits = true,
                                 .host.vcpu_run_ns = NS_PER_SECOND,
                                 .exits.reasons = {&reason, 1, 1}};
        double overhead_ms = figure_rate(FIGURE_exit_overhead, &vm, NULL) * (double)vm.span_ns / 1e6;
        assert_true(fabs(overhead_ms - 50) < 50 * 0.125);
        assert_true(figure_is_estimate(FIGURE_exit_overhead, &vm, NULL));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(late_readings_lose_nothing),
        RIGGED(a_new_epoch_counts_from_zero_and_is_marked),
        RIGGED(an_epoch_joined_in_the_middle_gives_no_spike),
        RIGGED(a_counter_that_goes_back_is_null_and_not_zero),
        RIGGED(a_restarted_vm_keeps_its_total_from_a_new_baseline),
        RIGGED(a_vcpu_that_becomes_known_brings_no_earlier_time),
        RIGGED(the_interval_in_which_a_vm_ends_is_left_out_of_its_times),
        cmocka_unit_test(multiplexed_totals_estimate_the_true_count),
        cmocka_unit_test(idle_zeroes_do_not_make_an_uncounted_total_zero),
        RIGGED(process_rows_and_the_remainder_add_up),
        RIGGED(endless_top_names_are_bounded_and_still_summed),
        RIGGED(exits_are_the_spans_own),
        cmocka_unit_test(pauses_are_not_shown_as_the_cost_of_exits),
        cmocka_unit_test(steal_is_not_shown_as_the_cost_of_exits),
        cmocka_unit_test(a_percentile_is_within_its_stated_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
