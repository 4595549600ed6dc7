#include "analysis/causes/split.h"
#include "analysis/merge/findings.h"
#include "base/clock.h"
#include "base/text.h"
#include "support/random.h"
#include "support/unit.h"

#define MS NS_PER_MS

static struct exit_reason *add_exits(struct vm_snapshot *vm, const char *name, uint64_t count,
                                     uint64_t time_ns)
{
    struct exit_reason *reason = VEC_ADD(&vm->exits.reasons);
    *reason = (struct exit_reason){.count = count, .time_ns = time_ns};
    TEXT_COPY(reason->name, name);
    return reason;
}

/* Half busy for one second. */
static int make_healthy(void **state)
{
    struct vm_snapshot *vm = *state = NEW(struct vm_snapshot);
    *vm = (struct vm_snapshot){.span_ns = 1000 * MS, .vm.vcpus = 1, .has_host = true, .has_exits = true};
    vm->host = (struct host_snapshot){.vcpu_run_ns = 500 * MS, .vcpu_wait_ns = 5 * MS, .vmm_run_ns = 10 * MS};
    add_exits(vm, "hlt", 30000, 490 * MS);
    add_exits(vm, "msr", 3000, 6 * MS);
    struct target_snapshot *target = VEC_ADD(&vm->targets);
    *target = (struct target_snapshot){.name = "nginx"};
    target_snapshot_set_unread(target);
    target->cpu_ns = 400 * MS;
    VEC_PUSH(&target->events,
             ((struct event_count){"instructions", .count = {.value = 1234, .coverage = 1}}));
    return 0;
}

static int release(void **state)
{
    vm_snapshot_deinit(*state);
    free(*state);
    return 0;
}

static void judge(struct vm_snapshot *vm)
{
    splitter_advance(&(struct splitter){0}, vm);
    findings_judge(vm);
}

static void expect_none(struct vm_snapshot *vm)
{
    judge(vm);
    assert_int_equal(vm->findings.count, 0);
}

static void expect_only(struct vm_snapshot *vm, const char *code, const char *words)
{
    judge(vm);
    assert_int_equal(vm->findings.count, 1);
    assert_string_equal(vm->findings.items[0].code, code);
    if (!strstr(vm->findings.items[0].message, words))
        fail_msg("\"%s\" is not in \"%s\"", words, vm->findings.items[0].message);
}

static void a_healthy_vm_has_none(void **state)
{
    expect_none(*state);
}

static void what_was_not_measured_gives_none(void **state)
{
    struct vm_snapshot *vm = *state;
    vm->host.vcpu_run_ns = vm->host.vcpu_wait_ns = vm->host.vmm_run_ns = vm->host.throttled_ns = UNMEASURED;
    expect_none(vm);
}

static void waiting_is_contention(void **state)
{
    struct vm_snapshot *vm = *state;
    vm->host.vcpu_wait_ns = 500 * MS;
    expect_only(vm, "host-contention", "50%");
    /* An idle VM's few wake-ups wait as long as they run. */
    vm->host.vcpu_run_ns = vm->host.vcpu_wait_ns = 10 * MS;
    vm->has_exits = false;
    expect_none(vm);
}

static struct target_snapshot *make_costly(struct vm_snapshot *vm, uint64_t budgeted_ns)
{
    vm->has_guest = true;
    vm->guest = (struct guest_snapshot){.span_ns = 1000 * MS,
                                        .guest_busy_ns = 500 * MS,
                                        .overhead_guest_ns = 100 * MS,
                                        .overhead_budgeted_ns = budgeted_ns};
    vm->targets.items[0].method = COUNTING_SHARED;
    return &vm->targets.items[0];
}

static void the_advice_on_our_own_cost_follows_its_larger_part(void **state)
{
    struct vm_snapshot *vm = *state;
    struct target_snapshot *target = make_costly(vm, 50 * MS);
    expect_only(vm, "observer-effect", "a lower --overhead");
    target->method = COUNTING_PER_TASK;
    expect_only(vm, "observer-effect", "a lower --overhead");
    vm->guest.overhead_budgeted_ns = 49 * MS;
    expect_only(vm, "observer-effect", "at every context switch, and method_reason says why it is in use");
    target->method = COUNTING_SHARED;
    target->events.items[0].meaning.hardware = true;
    expect_only(vm, "observer-effect", "a longer -I, or fewer targets, costs less");
}

static void the_advice_for_an_older_agent_follows_its_events(void **state)
{
    struct vm_snapshot *vm = *state;
    struct target_snapshot *target = make_costly(vm, UNMEASURED);
    expect_only(vm, "observer-effect", "a longer -I, or fewer targets and events");
    target->events.items[0].meaning.hardware = true;
    expect_only(vm, "observer-effect", "a lower --overhead");
    target->method = COUNTING_PER_TASK;
    expect_only(vm, "observer-effect", "-e task-clock");
}

static void a_quota_is_not_contention(void **state)
{
    struct vm_snapshot *vm = *state;
    vm->host.vcpu_wait_ns = 500 * MS;
    vm->host.throttled_ns = 490 * MS;
    expect_only(vm, "host-throttled", "490 ms");
    vm->host.vcpu_run_ns = vm->host.vcpu_wait_ns = vm->host.vmm_run_ns = MS;
    vm->has_exits = false;
    expect_none(vm);
}

static void heavy_exits_name_reason_and_target(void **state)
{
    struct vm_snapshot *vm = *state;
    add_exits(vm, "cpuid", 97000, 199 * MS);
    expect_only(vm, "exit-heavy",
                "~40% of its active time in exits to the host, above all for the cpuid instruction");
    expect_only(vm, "exit-heavy", "100,000 exits a second, other than idle ones, took at least 200 ms");
    struct target_exits *target = VEC_ADD(&vm->exits.by_target);
    TEXT_COPY(target->name, "nginx");
    VEC_PUSH(&target->reasons, ((struct exit_reason){.name = "cpuid", .count = 97000}));
    expect_only(vm, "exit-heavy", "100% of those came while nginx was running");
}

static void untimed_exits_are_judged_by_rate(void **state)
{
    struct vm_snapshot *vm = *state;
    VEC_EACH(reason, &vm->exits.reasons)
        reason->time_ns = UNMEASURED;
    expect_none(vm);
    add_exits(vm, "npf", 50000, UNMEASURED);
    expect_only(vm, "exit-heavy", "page faults");
    vm->vm.vcpus = 16;
    vm->host.vcpu_run_ns = 8000 * MS;
    expect_none(vm);
}

static void waiting_inside_an_exit_is_not_its_cost(void **state)
{
    struct vm_snapshot *vm = *state;
    vm->host.vcpu_wait_ns = 400 * MS;
    add_exits(vm, "intr", 1000, 402 * MS);
    expect_only(vm, "host-contention", "400 ms");
}

static void an_idle_vms_timers_are_not_heavy(void **state)
{
    struct vm_snapshot *vm = *state;
    vm->host = (struct host_snapshot){.vcpu_run_ns = 15 * MS};
    expect_none(vm);
}

static void a_pause_is_not_an_exits_cost(void **state)
{
    struct vm_snapshot *vm = *state;
    struct exit_reason *reason = add_exits(vm, "external_interrupt", 1000, 0);
    reason->histogram = memory_allocate(EXIT_BUCKETS, sizeof *reason->histogram);
    for (uint64_t pause_ns = 300 * MS; pause_ns < 100000 * MS; pause_ns += pause_ns / 3) {
        memset(reason->histogram, 0, EXIT_BUCKETS * sizeof *reason->histogram);
        reason->histogram[exit_bucket_of(2000)] = 999;
        reason->histogram[exit_bucket_of(pause_ns)] = 1;
        reason->time_ns = 2 * MS + pause_ns;
        expect_none(vm);
    }
    add_exits(vm, "cpuid", 2000, 199 * MS);
    expect_only(vm, "exit-heavy", "~40% of its active time in exits to the host, above all for the cpuid");
}

static void a_suspect_count_is_quoted(void **state)
{
    struct vm_snapshot *vm = *state;
    vm->vpmu.status = VPMU_MISCOUNTING;
    expect_only(vm, "vpmu-suspect", "known workload");
    vm->targets.items[0].events.items[0].count.status = EVENT_SUSPECT;
    expect_only(vm, "vpmu-suspect", "nginx read 1,234 instructions in 400 ms");
}

static void poor_coverage_is_multiplexing(void **state)
{
    struct vm_snapshot *vm = *state;
    struct count *count = &vm->targets.items[0].events.items[0].count;
    *count = (struct count){.status = EVENT_SCALED, .coverage = 0.999};
    expect_none(vm);
    count->coverage = 0.66;
    expect_only(vm, "multiplexed", "instructions of nginx was counted for only 66%");
}

static void host_events_that_nobody_asked_for_give_no_finding(void **state)
{
    struct vm_snapshot *vm = *state;
    struct host_event_count *event = VEC_ADD(&vm->host.events);
    *event =
        (struct host_event_count){"cycles", .is_default = true, .host = {1, EVENT_SCALED, .coverage = 0.5}};
    expect_none(vm);
    event->is_default = false;
    expect_only(vm, "multiplexed", "cycles of the host side");
}

static void no_numbers_give_nonsense(void **state)
{
    static const uint64_t edges[] = {0, 1, 5000, 500 * MS, QUANTITY_MAX, UNMEASURED};
    struct vm_snapshot *vm = *state;
    struct exit_reason *reason = &vm->exits.reasons.items[1];
    uint64_t *numbers[] = {&vm->span_ns,           &reason->count,         &vm->host.vcpu_run_ns,
                           &vm->host.vcpu_wait_ns, &vm->host.throttled_ns, &reason->time_ns};
    struct random random = random_seeded(1);
    for (int round = 0; round < 5000; round++) {
        for (size_t i = 0; i < ARRAY_COUNT(numbers); i++)
            *numbers[i] = edges[random_below(&random, ARRAY_COUNT(edges) - (i < 2))];
        judge(vm);
        VEC_EACH(finding, &vm->findings)
            assert_true(!strstr(finding->message, "nan") && !strstr(finding->message, "inf"));
    }
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, make_healthy, release)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_healthy_vm_has_none),
        CASE(what_was_not_measured_gives_none),
        CASE(waiting_is_contention),
        CASE(the_advice_on_our_own_cost_follows_its_larger_part),
        CASE(the_advice_for_an_older_agent_follows_its_events),
        CASE(a_quota_is_not_contention),
        CASE(heavy_exits_name_reason_and_target),
        CASE(untimed_exits_are_judged_by_rate),
        CASE(waiting_inside_an_exit_is_not_its_cost),
        CASE(an_idle_vms_timers_are_not_heavy),
        CASE(a_pause_is_not_an_exits_cost),
        CASE(a_suspect_count_is_quoted),
        CASE(poor_coverage_is_multiplexing),
        CASE(host_events_that_nobody_asked_for_give_no_finding),
        CASE(no_numbers_give_nonsense),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
