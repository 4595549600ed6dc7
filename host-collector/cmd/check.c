/* `vmperf check`: this host, or one guest from both sides. */
#include "vpmu_check/check.h"

#include "base/clock.h"
#include "base/command.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/vm_flags.h"
#include "collect/agents/verdict.h"
#include "io/loop.h"
#include "privsep/privileges.h"

enum {
    POLL_MS = 250,
    /* Probing a busy guest again takes its CPU, so that is done less often than looking for a VM. */
    PROBE_AGAIN_MS = 1000,
};

struct run {
    struct check check;
    struct vm_filter filter;
    bool waits;
    uint64_t wait_ns;
    uint64_t deadline_ns; /* by CLOCK_MONOTONIC */

    struct broker_plan plan;
    struct verdict_source *source;
    struct fleet *fleet;
    uv_timer_t timer;
    struct guest *guest; /* NULL until it is there */
    struct guest_verdict *verdict;
    bool asking;
    uint64_t next_ask_ns;
    const char *awaited; /* what the user was last told that it waits for */
    bool done;
    int status;
};

static bool has_time(const struct run *run)
{
    return clock_monotonic_ns() < run->deadline_ns;
}

static void finish(struct run *run, int status)
{
    run->done = true;
    run->status = status;
    uv_stop(fleet_loop(run->fleet));
}

static void tell_of_waiting(struct run *run, const char *what)
{
    if (!run->awaited || !text_equal(run->awaited, what))
        log_message("waiting for %s", what);
    run->awaited = what;
}

static void on_verdict(void *context)
{
    struct run *run = context;
    AUTO_FREE struct facts *facts = NEW(struct facts);
    struct diagnosis diagnosis;
    run->asking = false;
    if (run->done)
        return;
    guest_verdict_facts(run->verdict, facts);
    bool may_pass = rules_judge(facts, &run->check.required, &diagnosis, NULL) == 0 &&
                    (diagnosis.status == VPMU_UNKNOWN || diagnosis.status == VPMU_BUSY);
    if (!may_pass || !has_time(run)) {
        finish(run, check_conclude(&run->check, facts));
        return;
    }
    tell_of_waiting(run, diagnosis.status == VPMU_BUSY ? "a free counter" : "the agent");
    run->next_ask_ns = clock_monotonic_ns() + PROBE_AGAIN_MS * NS_PER_MS;
}

static void ask_if_due(struct run *run)
{
    if (run->done || run->asking || !run->guest || !run->guest->settled)
        return;
    bool connected = guest_agent_status(run->guest) == AGENT_CONNECTED;
    if (!has_time(run) || (connected && clock_monotonic_ns() >= run->next_ask_ns)) {
        run->asking = true;
        guest_verdict_ask(run->verdict);
    } else if (!connected) {
        tell_of_waiting(run, "the agent");
    }
}

static void on_changed(void *context, struct guest *guest)
{
    (void)guest;
    ask_if_due(context);
}

static void on_removed(void *context, struct guest *guest)
{
    struct run *run = context;
    if (guest != run->guest)
        return;
    guest_verdict_destroy(run->verdict);
    run->verdict = NULL;
    run->guest = NULL;
    run->asking = false;
}

/* The error's code is 0 for wrong usage; any other means that the guest is not there. */
static int find_guest(struct run *run, struct error *error)
{
    if (fleet_check_choice(run->fleet, error) < 0)
        return -1;
    if (fleet_count(run->fleet) > 1)
        return error_set(error,
                         "check takes one guest, and %zu match, among them %s and %s; choose with --vm",
                         fleet_count(run->fleet), fleet_guest(run->fleet, 0)->vm.identity.name,
                         fleet_guest(run->fleet, 1)->vm.identity.name);
    run->guest = fleet_guest(run->fleet, 0);
    run->verdict =
        guest_verdict_create_exacting(run->source, run->guest, &run->check.required.events, on_verdict, run);
    return 0;
}

static void on_poll(uv_timer_t *timer)
{
    struct run *run = timer->data;
    struct error error;
    if (run->done)
        return;
    if (fleet_scan(run->fleet, &error) < 0) {
        finish(run, command_fail(STATUS_FAILED, &error));
        return;
    }
    fleet_sweep(run->fleet);
    if (run->guest || find_guest(run, &error) == 0) {
        ask_if_due(run);
    } else if (error.code == 0) {
        finish(run, command_fail(STATUS_USAGE, &error));
    } else if (has_time(run)) {
        tell_of_waiting(run, "the VM");
    } else {
        finish(run, command_fail(STATUS_FAILED, &error));
        if (fleet_visibility_warning(run->fleet))
            log_message("%s", fleet_visibility_warning(run->fleet));
    }
}

/* Without its rights this process cannot itself take back an empty file that it has made. */
static void remove_empty_file(const struct run *run)
{
    if (run->check.save_is_new && run->check.save_fd >= 0)
        broker_file(fleet_broker(run->fleet), 0, NULL);
}

static void on_signal(uv_signal_t *handle, int number)
{
    remove_empty_file(handle->data);
    check_die_of(number);
}

static int check_guest(struct run *run)
{
    /* The host's probe only explains the guest's, so it opens no more than it must. */
    struct probe_request on_host = run->check.required.events;
    on_host.thorough = false;
    verdict_source_set_request(run->source, &on_host);

    if (run->check.save_is_new)
        VEC_PUSH(&run->plan.files, ((struct broker_file){BROKER_FILE_REMOVE, run->check.save_path, NULL}));

    const struct fleet_options options = {
        .filter = &run->filter,
        .plan = &run->plan,
        .redial = run->waits,
        .hooks = {.context = run, .changed = on_changed, .removed = on_removed},
    };
    struct error error;
    run->fleet = fleet_create(&options, &error);
    if (!run->fleet)
        return command_fail(STATUS_FAILED, &error);
    uv_timer_init(fleet_loop(run->fleet), &run->timer);
    run->timer.data = run;
    uv_timer_start(&run->timer, on_poll, 0, POLL_MS);
    uv_signal_t *signals[CHECK_SIGNALS_MAX];
    size_t signal_count = run->check.signal_count;
    for (size_t i = 0; i < signal_count; i++)
        signals[i] = loop_signal_create(fleet_loop(run->fleet), run->check.signals[i], on_signal, run);
    uv_run(fleet_loop(run->fleet), UV_RUN_DEFAULT);

    remove_empty_file(run);
    for (size_t i = 0; i < signal_count; i++)
        loop_handle_destroy(signals[i]);
    uv_close((uv_handle_t *)&run->timer, NULL);
    on_removed(run, run->guest);
    fleet_destroy(run->fleet);
    return run->status;
}

/* No guest's bytes are read here, so it needs no broker. */
static int check_host(struct run *run)
{
    AUTO_FREE struct facts *facts = NEW(struct facts);
    struct diagnosis diagnosis;
    struct error error;
    facts_init(facts, SCOPE_HOST);
    facts->has_host = true;
    for (;;) {
        if (verdict_gather_host(&run->check.required.events, HOST_DEPTH_FULL, &facts->host, &error) < 0)
            return command_fail(STATUS_FAILED, &error);
        if (rules_judge(facts, &run->check.required, &diagnosis, NULL) < 0 || diagnosis.status != VPMU_BUSY ||
            !has_time(run))
            return check_conclude(&run->check, facts);
        tell_of_waiting(run, "a free counter");
        uv_sleep(PROBE_AGAIN_MS);
    }
}

static int run_check(struct run *run)
{
    bool of_guest = vm_filter_is_set(&run->filter);
    if (run->check.facts_path && (of_guest || run->waits)) {
        log_message("--facts judges what the file holds: it takes no --vm, --agent, --local or --wait");
        return STATUS_USAGE;
    }
    int status = check_prepare(&run->check, !of_guest || run->filter.local);
    if (status != STATUS_OK)
        return status;
    if (run->check.facts_path)
        return check_judge_file(&run->check, privileges_drop);
    run->deadline_ns = quantity_add(clock_monotonic_ns(), run->wait_ns);
    if (!of_guest)
        return check_host(run);
    run->source = verdict_source_create(&run->plan);
    return check_guest(run);
}

static int apply_wait(void *target, int id, const char *value, struct error *error)
{
    (void)id;
    struct run *run = target;
    run->waits = true;
    return parse_duration(value, &run->wait_ns, error) < 0 ? error_prefix(error, "--wait") : 0;
}

int check_command(int argc, char **argv)
{
    static const struct option_spec wait_specs[] = {
        {0, 0, "wait", "DURATION", "wait this long for the VM, its agent and a free counter"},
        {0},
    };
    struct run run = {0};
    check_init(&run.check);
    const struct option_group groups[] = {
        vm_filter_options(&run.filter),
        check_options(&run.check),
        {"Waiting", wait_specs, apply_wait, &run},
    };
    struct options options = {
        .usage = "vmperf check [--vm VM | --agent [VM=]ADDRESS | --local] [--wait DURATION]\n"
                 "                    " CHECK_USAGE,
        .about =
            "Says whether a guest's hardware counters work, why not, and how to fix it, from the guest's\n"
            "measurement and the host's facts. With no guest named: whether this host can give a "
            "vPMU.\n\n" CHECK_STATUSES,
        .examples = "  vmperf check\n"
                    "  vmperf check --vm web1 --wait 60s --require cycles,cache-misses --json",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
    };
    int status;
    if (options_parse(&options, argc, argv, &status))
        status = run_check(&run);
    verdict_source_destroy(run.source);
    broker_plan_deinit(&run.plan);
    vm_filter_deinit(&run.filter);
    check_deinit(&run.check);
    return status;
}
