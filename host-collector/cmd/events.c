/* `vmperf events`: what one guest can count. */
#include "base/command.h"
#include "base/log.h"
#include "cmd/commands.h"
#include "cmd/runtime.h"
#include "cmd/vm_flags.h"
#include "collect/agents/verdict.h"
#include "io/loop.h"
#include "views/text/event_list.h"
#include "wire/events_codec.h"

enum {
    ANSWER_WITHIN_MS = 20000
};

struct events_run {
    struct vm_filter filter;
    const char *pattern;
    bool json;

    struct runtime runtime;
    struct host_probe *host_probe;
    struct fleet *fleet;
    struct guest *guest; /* NULL until it is found */
    struct guest_verdict *verdict;
    uv_timer_t *deadline;
    bool has_asked, done;
    int status;
};

static void finish(struct events_run *run, int status)
{
    run->done = true;
    run->status = status;
    uv_stop(&run->runtime.loop);
}

static void fail(struct events_run *run, const char *what, const char *why)
{
    log_message("%s: %s%s", run->guest->vm.identity.name, what, why);
    finish(run, STATUS_FAILED);
}

static void print_list(struct events_run *run, struct event_list *list)
{
    bool has_other_cpu = guest_verdict_has_other_cpu(run->verdict), needs_vpmu = false;
    VEC_EACH(event, &list->events) {
        if (has_other_cpu && event->is_model_specific && event->status == EVENT_COUNTED)
            event->status = EVENT_SUSPECT;
        needs_vpmu |=
            event->was_tried && event->status != EVENT_COUNTED && event_name_meaning(event->name).hardware;
    }
    if (run->json)
        event_list_write_json(stdout, list);
    else if (list->events.count)
        event_list_write_text(stdout, list, run->pattern[0]);
    command_flush_output();

    const char *name = run->guest->vm.identity.name;
    enum vpmu_status status = guest_verdict_state(run->verdict)->status;
    char explanation[VERDICT_TEXT_SIZE];
    if (needs_vpmu && status != VPMU_WORKING) {
        guest_verdict_explain(run->verdict, explanation, sizeof explanation);
        log_message("%s: the vPMU is %s: %s", name, vpmu_status_name(status), explanation);
    } else if (needs_vpmu && has_other_cpu) {
        log_message(
            "%s: the VM's CPU model is not the host's, so events that depend on the model are suspect", name);
    }
    if (!list->events.count)
        log_message("%s: no event matches \"%s\"", name, run->pattern);
    if (list->is_cut)
        log_message("%s: there are more events than one answer holds; narrow the pattern", name);
}

static void on_list(void *context, const struct wire_bytes *body, const struct error *failure)
{
    struct events_run *run = context;
    struct event_list list = {0};
    struct error error;
    if (run->done)
        return;
    if (!body) {
        fail(run, "the agent gave no list of events: ", failure->text);
    } else if (events_decode_list(*body, &list, &error) < 0) {
        fail(run, "the agent broke the protocol: ", error.text);
    } else {
        print_list(run, &list);
        finish(run, STATUS_OK);
    }
    VEC_FREE(&list.events);
}

static void on_verdict(void *context)
{
    struct events_run *run = context;
    if (run->done || run->has_asked)
        return;
    run->has_asked = true;
    byte_vec request = {0};
    events_encode_request(run->pattern, &request);
    if (guest_agent_status(run->guest) != AGENT_CONNECTED) {
        char explanation[VERDICT_TEXT_SIZE];
        guest_explain_agent(run->guest, explanation, sizeof explanation);
        fail(run, "", explanation);
    } else if (!link_offers(run->guest->link, METHOD_EVENTS)) {
        fail(run, "", "the agent is too old to list events; upgrade the agent");
    } else if (link_call(run->guest->link, METHOD_EVENTS, &request, on_list, run) < 0) {
        fail(run, "", "the connection to the agent has ended");
    }
    VEC_FREE(&request);
}

static void on_changed(void *context, struct guest *guest)
{
    struct events_run *run = context;
    if (guest == run->guest && guest->settled && !run->has_asked)
        guest_verdict_ask(run->verdict);
}

static void on_deadline(uv_timer_t *timer)
{
    struct events_run *run = timer->data;
    if (!run->done)
        fail(run, "", "the agent did not answer in time");
}

static void on_scanned(void *context, const struct error *failure)
{
    struct events_run *run = context;
    struct error error;
    if (failure) {
        finish(run, command_fail(STATUS_FAILED, failure));
    } else if (fleet_check_choice(run->fleet, &error) < 0) {
        finish(run, command_fail(error.code ? STATUS_FAILED : STATUS_USAGE, &error));
    } else if (fleet_count(run->fleet) > 1) {
        log_message("events takes one guest, and there are %zu; choose with --vm", fleet_count(run->fleet));
        finish(run, STATUS_USAGE);
    } else {
        run->guest = fleet_guest(run->fleet, 0);
        const struct verdict_options options = {&run->runtime.loop, run->host_probe, run->guest, on_verdict,
                                                run};
        run->verdict = guest_verdict_create(&options, NULL);
        uv_timer_start(run->deadline, on_deadline, ANSWER_WITHIN_MS, 0);
        on_changed(run, run->guest);
    }
}

static int ask_guest(struct events_run *run)
{
    struct runtime *runtime = &run->runtime;
    struct error error;
    fleet_plan(&runtime->plan, &run->filter);
    if (runtime->plan.allows[REQUEST_SCAN])
        host_probe_plan(&runtime->plan, NULL);
    if (runtime_start(runtime, NULL, run->filter.local, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    run->host_probe = host_probe_create(runtime->broker);
    run->deadline = loop_timer_create(&runtime->loop, run);
    run->fleet = runtime_create_fleet(
        runtime,
        (struct fleet_options){.filter = &run->filter,
                               .hooks = {.context = run, .scanned = on_scanned, .changed = on_changed}});
    fleet_scan(run->fleet);
    uv_run(&runtime->loop, UV_RUN_DEFAULT);
    return run->status;
}

static int apply_json(void *target, int id, const char *value, struct error *error)
{
    (void)id, (void)value, (void)error;
    ((struct events_run *)target)->json = true;
    return 0;
}

int events_command(int argc, char **argv)
{
    static const struct option_spec specs[] = {
        {0, 0, "json", NULL, "JSON Lines: an object for each event"},
        {0},
    };
    struct events_run run = {0};
    const struct option_group groups[] = {vm_filter_options(&run.filter),
                                          {"Options", specs, apply_json, &run}};
    struct options options = {
        .usage = "vmperf events [--vm VM | --agent [VM=]ADDRESS | --local] [PATTERN] [--json]",
        .about = "Lists the events that one guest can count, found by trying each. PATTERN is a glob, a part "
                 "of a\n"
                 "name, or a kind: hardware, cache, software, tool, pmu, vendor or tracepoint.",
        .examples = "  sudo vmperf events --vm web1\n"
                    "  sudo vmperf events --vm web1 'sched:*' --json",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .most_operands = 1,
    };
    int status;
    if (options_parse(&options, argc, argv, &status)) {
        run.pattern = options.operand_count ? options.operands[0] : "";
        if (strlen(run.pattern) >= EVENT_NAME_SIZE)
            log_message("the pattern is longer than %d bytes", EVENT_NAME_SIZE - 1);
        status = strlen(run.pattern) < EVENT_NAME_SIZE ? ask_guest(&run) : STATUS_USAGE;
    }
    run.done = true;
    loop_handle_destroy(run.deadline);
    guest_verdict_destroy(run.verdict);
    fleet_destroy(run.fleet);
    host_probe_destroy(run.host_probe);
    runtime_deinit(&run.runtime);
    vm_filter_deinit(&run.filter);
    return status;
}
