/* Simulated hosts with one cause planted: every view of the table of causes must find that one, and no other.
 */
#include <math.h>

#include "analysis/diff/cause.h"
#include "analysis/merge/merge.h"
#include "analysis/merge/verdict.h"
#include "base/clock.h"
#include "base/text.h"
#include "support/random.h"
#include "support/unit.h"

#define START_NS (UINT64_C(1798189200) * NS_PER_SECOND)
#define NOTHING CAUSE_own_work

/* A service, a background job and an idle thread pool. Times are in CPUs. */
struct plan {
    uint32_t vcpus;
    double work, background;
    double waking_share, io_share, polling; /* what it has when it is healthy */
    bool knows_steal;
    double steal_while_running; /* the rest of a wait for the host comes while a vCPU wakes up */
    enum cause_id planted;
    double slowdown;   /* the planted wait, for each second of work */
    uint64_t from, to; /* the seconds in which it is planted */
    uint64_t lull;     /* but for this one */
};

struct host {
    struct plan plan;
    struct random random;
    struct guest_reading guest;
    struct host_reading host;
    struct exits exits;
    struct sample sample;
    double planted_ns; /* what the service has lost to it */
};

static double between(struct random *random, double least, double most)
{
    return least + (most - least) * (double)random_below(random, 1000001) / 1e6;
}

static struct plan any_plan(struct random *random)
{
    static const enum cause_id causes[] = {
        CAUSE_host_throttled,  CAUSE_host_contention,  CAUSE_exits,   CAUSE_stopped,
        CAUSE_guest_throttled, CAUSE_guest_contention, CAUSE_io_wait, NOTHING};
    struct plan plan = {.vcpus = (uint32_t)random_between(random, 1, 64)};
    plan.vcpus = random_chance(random, 0.3) ? 1 : plan.vcpus;
    plan.work = plan.vcpus * between(random, 0.12, 0.18);
    plan.background = plan.work * between(random, 0, 0.2);
    plan.waking_share = between(random, 0, 0.3);
    plan.io_share = between(random, 0, 0.2);
    plan.polling = plan.vcpus * between(random, 0, 0.02);
    plan.knows_steal = random_chance(random, 0.5);
    plan.steal_while_running = between(random, 0, 1);
    plan.planted = causes[random_below(random, ARRAY_COUNT(causes))];
    plan.slowdown = between(random, 3, 3.4);
    plan.to = UINT64_MAX;
    return plan;
}

static void host_init(struct host *host, struct plan plan, uint64_t seed)
{
    *host = (struct host){.plan = plan, .random = random_seeded(seed), .guest.epoch = 1};
    *VEC_ADD(&host->guest.targets) = (struct target_reading){.name = "service",
                                                             .processes = 1,
                                                             .threads = 200 + plan.vcpus,
                                                             .matched = true,
                                                             .method = COUNTING_SHARED};
    host->host.waited_for.is_measured = true;
    *VEC_ADD(&host->exits.reasons) = (struct exit_reason){.name = "cpuid"};
    *VEC_ADD(&host->exits.reasons) = (struct exit_reason){.name = "hlt"};
    *VEC_ADD(&host->sample.vms) = (struct vm_sample){
        .vm = {.name = "web", .id = "1", .pid = 100, .vcpus = plan.vcpus, .state = VM_STATE_RUNNING},
        .guest = &host->guest,
        .host = &host->host,
        .exits = &host->exits};
}

static void host_deinit(struct host *host)
{
    guest_reading_deinit(&host->guest);
    lists_release(host->host.lists, HOST_LIST_COUNT);
    exits_deinit(&host->exits);
    VEC_FREE(&host->sample.vms);
}

static void add(uint64_t *quantity, double cpus)
{
    *quantity += (uint64_t)(cpus * 1e9);
}

static void hold(struct list *list, struct list_row row, double cpus)
{
    row.amount = (uint64_t)(cpus * 1e9);
    if (row.amount > 0)
        list_add(list, &row, LIST_ROWS_MAX);
}

static void run_second(struct host *host, enum cause_id planted)
{
    const struct plan *plan = &host->plan;
    struct target_reading *target = host->guest.targets.items;
    double work = plan->work * between(&host->random, 0.95, 1.05), lost[CAUSE_COUNT] = {0};
    lost[planted] = planted == NOTHING ? 0 : work * plan->slowdown;
    host->planted_ns += lost[planted] * 1e9;

    /* What hits the whole VM hits the background job alike. */
    double guest = 1 + plan->background / work, on_cpu = work + lost[CAUSE_exits];
    double waited = lost[CAUSE_host_contention] + lost[CAUSE_host_throttled] + work / 200;
    double stolen = waited * plan->steal_while_running, rival = lost[CAUSE_guest_contention];
    double busy = (on_cpu + stolen) * guest + rival;
    add(&host->host.vcpu_run_ns, on_cpu * guest + rival + plan->polling);
    add(&host->host.halt_poll_ns, plan->polling);
    add(&host->host.vcpu_wait_ns, waited * guest);
    add(&host->host.throttled_ns, lost[CAUSE_host_throttled] * guest);
    hold(&host->host.waited_for, (struct list_row){.kind = ROW_QUOTA}, lost[CAUSE_host_throttled] * guest);
    hold(&host->host.waited_for, (struct list_row){ROW_VM, 200, "batch", .amount = 0},
         (waited - lost[CAUSE_host_throttled]) * guest);
    uint64_t exits = (uint64_t)(lost[CAUSE_exits] * guest * 1e6) + 100;
    host->exits.reasons.items[0].count += exits;
    host->exits.reasons.items[0].time_ns += exits * 1000;
    host->exits.reasons.items[1].count += 1000;
    host->exits.total += exits + 1000;

    add(&host->guest.time_ns, 1);
    add(&host->guest.guest_busy_ns, busy);
    add(&host->guest.guest_idle_ns, plan->vcpus - busy);
    add(&host->guest.guest_steal_ns, waited * guest);
    add(&target->watched_ns, 1);
    add(&target->cpu_ns, on_cpu + stolen);
    add(&target->stolen_ns, plan->knows_steal ? stolen : stolen / 3);
    add(&target->stolen_estimate_ns, plan->knows_steal ? 0 : stolen / 3);
    target->running_ns = target->cpu_ns - target->stolen_ns;
    add(&target->queued_ns, work * plan->waking_share + rival);
    add(&target->queued_idle_ns, work * plan->waking_share);
    hold(&target->waited_for, (struct list_row){ROW_GUEST_PROCESS, 7, "updatedb", .amount = 0}, rival);
    add(&target->guest_throttled_ns, lost[CAUSE_guest_throttled]);
    add(&target->io_wait_ns, work * plan->io_share + lost[CAUSE_io_wait]);
    /* A stop takes all threads, for as long as it takes to lose that much. */
    add(&target->stopped_ns,
        lost[CAUSE_stopped] > 0 ? (double)target->threads * plan->slowdown / (1 + plan->slowdown) : 0);
}

struct run {
    struct summary summary;
    struct episodes *episodes;
    const struct vm_snapshot *vm;
    double planted_ns;
    double charted_ns[CAUSE_COUNT]; /* the area under the page's chart */
};

static void run_init(struct run *run, struct plan plan, uint64_t seed, uint64_t seconds)
{
    struct host host;
    struct merge *merge = merge_create(true);
    host_init(&host, plan, seed);
    *run = (struct run){.episodes = episodes_create()};
    for (uint64_t second = 0; second <= seconds; second++) {
        bool is_planted = second > plan.from && second <= plan.to && second != plan.lull;
        if (second)
            run_second(&host, is_planted ? plan.planted : NOTHING);
        host.sample.elapsed_ns = second * NS_PER_SECOND;
        host.sample.wall_ns = START_NS + host.sample.elapsed_ns;
        const struct snapshot *interval = merge_add(merge, &host.sample);
        summary_add(&run->summary, interval);
        episodes_add(run->episodes, interval);
        for (enum cause_id id = 0; second && id < CAUSE_sleeping; id++)
            run->charted_ns[id] += delays_cpus(&interval->vms.items[0].targets.items[0].delays, id) * 1e9;
    }
    merge_totals(merge, &run->summary.totals);
    run->vm = run->summary.totals.vms.items;
    run->planted_ns = host.planted_ns;
    merge_destroy(merge);
    host_deinit(&host);
}

static void run_deinit(struct run *run)
{
    summary_deinit(&run->summary);
    episodes_destroy(run->episodes);
}

static void check_answer(const struct run *run, enum cause_id planted)
{
    struct answer answer;
    answer_find(&answer, run->vm, run->vm->targets.items);
    double shares = 0;
    VEC_EACH(cause, &answer.causes) {
        assert_int_equal(cause->is_problem, cause->id == planted && planted != NOTHING);
        assert_true(cause->id == CAUSE_sleeping ||
                    fabs(run->charted_ns[cause->id] - (double)cause->ns) < 1e3);
        assert_true(fabs(cause->share * (double)answer.base_ns - (double)cause->ns) < 1e3);
        shares += cause->share;
    }
    assert_true(shares > 0.9 && shares < 1.0001);
    if (planted != NOTHING && planted != CAUSE_stopped)
        assert_true(fabs((double)answer.causes.items[0].ns - run->planted_ns) < 0.1 * (double)answer.base_ns);
    answer_deinit(&answer);
}

static void check_findings_and_verdict(const struct run *run, enum cause_id planted)
{
    const struct cause_type *type = &cause_table[planted];
    struct verdict verdict;
    verdict_init(&verdict, run->vm, episodes_finish(run->episodes, run->vm), false);
    assert_int_equal(verdict.episodes->count, 0);
    assert_int_equal(verdict.problems.count, planted != NOTHING);
    assert_int_equal(run->vm->findings.count, planted != NOTHING);
    VEC_EACH(problem, &verdict.problems) {
        assert_int_equal(problem->cause.id, planted);
        assert_string_equal(run->vm->findings.items[0].code, type->finding ? type->finding : type->code);
        assert_string_equal(problem->cause.culprit.name, planted == CAUSE_host_contention    ? "batch"
                                                         : planted == CAUSE_guest_contention ? "updatedb"
                                                                                             : "");
    }
    verdict_deinit(&verdict);
}

static void why_the_findings_diff_and_the_chart_agree(void **state)
{
    (void)state;
    struct random random = random_seeded(21);
    for (uint64_t round = 0; round < 400; round++) {
        struct plan plan = any_plan(&random), healthy = plan;
        struct run before, after;
        struct comparison comparison;
        healthy.planted = NOTHING;
        run_init(&before, healthy, 2 * round, 30);
        run_init(&after, plan, 2 * round + 1, 30);
        check_answer(&after, plan.planted);
        check_findings_and_verdict(&after, plan.planted);
        comparison_init(&comparison, (const struct summary[]){before.summary, after.summary});
        enum cause_id expected = plan.planted == NOTHING ? NO_CAUSE : plan.planted;
        assert_string_equal(diff_cause_code(comparison.vms.items[0].attribution.id),
                            diff_cause_code(expected));
        assert_int_equal(comparison.vms.items[0].targets.items[0].attribution.id, expected);
        comparison_deinit(&comparison);
        run_deinit(&before);
        run_deinit(&after);
    }
}

static void a_stall_of_two_seconds_in_a_minute_is_an_episode_with_its_times(void **state)
{
    (void)state;
    struct random random = random_seeded(22);
    for (uint64_t round = 0; round < 100; round++) {
        struct plan plan = any_plan(&random);
        struct run run;
        struct verdict verdict;
        plan.from = random_below(&random, 59);
        plan.to = plan.from + 2;
        run_init(&run, plan, round, 60);
        verdict_init(&verdict, run.vm, episodes_finish(run.episodes, run.vm), false);
        assert_int_equal(verdict.problems.count, plan.planted != NOTHING);
        VEC_EACH(problem, &verdict.problems) {
            assert_int_equal(problem->cause.id, plan.planted);
            assert_string_equal(problem->target, "service");
            assert_int_equal(problem->when->from_ns, START_NS + plan.from * NS_PER_SECOND);
            assert_int_equal(problem->when->to_ns, START_NS + plan.to * NS_PER_SECOND);
        }
        verdict_deinit(&verdict);
        run_deinit(&run);
    }
}

static void a_lull_does_not_cut_a_problem_of_the_whole_run_into_episodes(void **state)
{
    (void)state;
    struct random random = random_seeded(23);
    for (uint64_t round = 0; round < 50; round++) {
        struct plan plan = any_plan(&random);
        struct run run;
        plan.lull = 10 + random_below(&random, 10);
        run_init(&run, plan, round, 30);
        check_findings_and_verdict(&run, plan.planted);
        run_deinit(&run);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(why_the_findings_diff_and_the_chart_agree),
        cmocka_unit_test(a_stall_of_two_seconds_in_a_minute_is_an_episode_with_its_times),
        cmocka_unit_test(a_lull_does_not_cut_a_problem_of_the_whole_run_into_episodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
