/* `vmperf check`: this host, or one guest from both sides. */
#include "vpmu_check/check.h"

#include "base/clock.h"
#include "base/command.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/runtime.h"
#include "cmd/vm_flags.h"
#include "collect/agents/verdict.h"
#include "io/loop.h"

enum {
    POLL_MS = 250,
    /* Probing a busy guest again takes its CPU, so that is done less often than looking for a VM. */
    PROBE_AGAIN_MS = 1000,
    /* When --wait has run out, this is the time that is left for one last probe. */
    LAST_PROBE_MS = 2000,
};

struct check_run {
    struct check check;
    struct vm_filter filter;
    bool waits;
    uint64_t wait_ns;
    uint64_t deadline_ns; /* by CLOCK_MONOTONIC */

    struct runtime runtime;
    struct host_probe *host_probe;
    struct fleet *fleet;
    uv_timer_t *poll, *last_probe;
    struct guest *guest; /* NULL until it is there */
    struct guest_verdict *verdict;
    bool asking;
    uint64_t next_ask_ns;
    struct facts *busy_facts; /* the last probe's, if it found no free counter; else NULL */
    const char *awaited;      /* what the user was last told that it waits for */
    bool done;
    int status;
};

static bool has_time(const struct check_run *run)
{
    return clock_monotonic_ns() < run->deadline_ns;
}

static void finish(struct check_run *run, int status)
{
    run->done = true;
    run->status = status;
    uv_stop(&run->runtime.loop);
}

static void tell_of_waiting(struct check_run *run, const char *what)
{
    if (!run->awaited || !text_equal(run->awaited, what))
        log_message("waiting for %s", what);
    run->awaited = what;
}

/* Returns the status if it is worth waiting for a better one, and otherwise finishes. */
static enum vpmu_status conclude_unless_passing(struct check_run *run, const struct facts *facts)
{
    struct diagnosis diagnosis;
    if (has_time(run) && rules_judge(facts, &run->check.required, &diagnosis, NULL) == 0 &&
        (diagnosis.status == VPMU_BUSY || (diagnosis.status == VPMU_UNKNOWN && run->guest))) {
        tell_of_waiting(run, diagnosis.status == VPMU_BUSY ? "a free counter" : "the agent");
        return diagnosis.status;
    }
    finish(run, check_conclude(&run->check, facts));
    return VPMU_WORKING;
}

static void on_verdict(void *context)
{
    struct check_run *run = context;
    run->asking = false;
    if (run->done)
        return;
    AUTO_FREE struct facts *facts = NEW(struct facts);
    guest_verdict_facts(run->verdict, facts);
    free(run->busy_facts);
    run->busy_facts =
        conclude_unless_passing(run, facts) == VPMU_BUSY ? memory_copy(facts, sizeof *facts) : NULL;
    run->next_ask_ns = clock_monotonic_ns() + PROBE_AGAIN_MS * NS_PER_MS;
}

/* The agent has not answered in time, so the verdict rests on what is known already. */
static void on_last_probe_timeout(uv_timer_t *timer)
{
    struct check_run *run = timer->data;
    if (run->done)
        return;
    if (!run->guest) {
        log_message("the search for the VM did not end in time");
        finish(run, STATUS_FAILED);
    } else if (run->busy_facts) {
        conclude_unless_passing(run, run->busy_facts);
    } else {
        on_verdict(run);
    }
}

static void ask_if_due(struct check_run *run)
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
    struct check_run *run = context;
    if (guest != run->guest)
        return;
    guest_verdict_destroy(run->verdict);
    run->verdict = NULL;
    run->guest = NULL;
    run->asking = false;
}

/* The error's code is 0 for wrong usage; any other means that the guest is not there. */
static int find_guest(struct check_run *run, struct error *error)
{
    if (fleet_check_choice(run->fleet, error) < 0)
        return -1;
    if (fleet_count(run->fleet) > 1)
        return error_set(error,
                         "check takes one guest, and %zu match, among them %s and %s; choose with --vm",
                         fleet_count(run->fleet), fleet_guest(run->fleet, 0)->vm.identity.name,
                         fleet_guest(run->fleet, 1)->vm.identity.name);
    run->guest = fleet_guest(run->fleet, 0);
    const struct verdict_options options = {&run->runtime.loop, run->host_probe, run->guest, on_verdict, run};
    run->verdict = guest_verdict_create_for_check(&options, &run->check.required.events);
    return 0;
}

static void on_scanned(void *context, const struct error *failure)
{
    struct check_run *run = context;
    struct error error;
    if (run->done)
        return;
    if (failure) {
        finish(run, command_fail(STATUS_FAILED, failure));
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

static void on_poll(uv_timer_t *timer)
{
    struct check_run *run = timer->data;
    fleet_scan(run->fleet);
}

static void start_checking_guest(struct check_run *run)
{
    const struct fleet_options options = {
        .filter = &run->filter,
        .redial = run->waits,
        .hooks = {.context = run, .scanned = on_scanned, .changed = on_changed, .removed = on_removed},
    };
    run->fleet = runtime_create_fleet(&run->runtime, options);
    uv_timer_start(run->poll, on_poll, 0, POLL_MS);
    if (run->waits)
        loop_timer_start_at(run->last_probe, on_last_probe_timeout,
                            quantity_add(run->deadline_ns, LAST_PROBE_MS * NS_PER_MS));
}

static void probe_host(uv_timer_t *timer);

static void on_host_facts(void *context)
{
    struct check_run *run = context;
    if (!host_probe_facts(run->host_probe)) {
        finish(run, command_fail(STATUS_FAILED, host_probe_failure(run->host_probe)));
        return;
    }
    AUTO_FREE struct facts *facts = NEW(struct facts);
    facts_init(facts, SCOPE_HOST);
    facts->has_host = true;
    facts->host = *host_probe_facts(run->host_probe);
    if (conclude_unless_passing(run, facts) == VPMU_BUSY)
        uv_timer_start(run->poll, probe_host, PROBE_AGAIN_MS, 0);
}

static void probe_host(uv_timer_t *timer)
{
    struct check_run *run = timer->data;
    host_probe_expire(run->host_probe);
    host_probe_refresh(run->host_probe, HOST_DEPTH_FULL, on_host_facts, run);
}

static int probe_and_judge(struct check_run *run, bool of_guest)
{
    struct runtime *runtime = &run->runtime;
    /* Beside a guest's probe, the host's is only an explanation, so it opens no more events than it must. */
    struct probe_request on_host = run->check.required.events;
    on_host.thorough = !of_guest;
    if (of_guest)
        fleet_plan(&runtime->plan, &run->filter);
    if (!of_guest || runtime->plan.allows[REQUEST_SCAN])
        host_probe_plan(&runtime->plan, &on_host);
    if (check_open_output(&run->check) != STATUS_OK)
        return STATUS_FAILED;
    if (run->check.save_path)
        runtime_plan_output(runtime, &run->check.saved_facts);
    struct error error;
    if (runtime_start(runtime, NULL, run->filter.local, &error) < 0)
        return command_fail(STATUS_FAILED, &error);

    run->host_probe = host_probe_create(runtime->broker);
    run->poll = loop_timer_create(&runtime->loop, run);
    run->last_probe = loop_timer_create(&runtime->loop, run);
    if (of_guest)
        start_checking_guest(run);
    else
        probe_host(run->poll);
    uv_run(&runtime->loop, UV_RUN_DEFAULT);
    if (run->check.has_saved && runtime_output_step(runtime, OUTPUT_PUBLISH, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    return run->status;
}

static int run_check(struct check_run *run)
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
        return check_judge_file(&run->check, runtime_drop_privileges);
    run->deadline_ns = quantity_add(clock_monotonic_ns(), run->wait_ns);
    return probe_and_judge(run, of_guest);
}

static int apply_wait(void *target, int id, const char *value, struct error *error)
{
    (void)id;
    struct check_run *run = target;
    run->waits = true;
    return parse_duration(value, &run->wait_ns, error) < 0 ? error_prefix(error, "--wait") : 0;
}

int check_command(int argc, char **argv)
{
    static const struct option_spec wait_specs[] = {
        {0, 0, "wait", "DURATION", "wait this long for the VM, its agent and a free counter"},
        {0},
    };
    struct check_run run = {0};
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
    loop_handle_destroy(run.poll);
    loop_handle_destroy(run.last_probe);
    fleet_destroy(run.fleet);
    host_probe_destroy(run.host_probe);
    runtime_deinit(&run.runtime);
    free(run.busy_facts);
    vm_filter_deinit(&run.filter);
    check_deinit(&run.check);
    return status;
}
