/* vmperf why: measures, or reads a recording, and says where the time went. */
#include <errno.h>

#include "analysis/merge/neighbours.h"
#include "analysis/vm_match.h"
#include "base/clock.h"
#include "base/command.h"
#include "base/file.h"
#include "base/log.h"
#include "base/map.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/measure_flags.h"
#include "cmd/runtime.h"
#include "cmd/vm_flags.h"
#include "history/folder.h"
#include "store/replay.h"
#include "views/text/why_output.h"

enum {
    OPTION_JSON,
    OPTION_AT,
    OPTION_FROM,
    OPTION_TO
};

enum {
    DEFAULT_SECONDS = 10,
    DEFAULT_OVERHEAD_PPM = 50000,
    NEIGHBOUR_MS = 1000,
    NEIGHBOURS_MAX = 4,
};

static const struct option_spec specs[] = {
    {OPTION_JSON, 0, "json", NULL, "JSON Lines: an object for each VM"},
    {OPTION_AT, 0, "at", "T",
     "the five minutes around T: 2026-12-25T09:00:00Z, a local 09:00,\n+30s after the start, or -2h before "
     "the end"},
    {OPTION_FROM, 0, "from", "T", "start here"},
    {OPTION_TO, 0, "to", "T", "end here"},
    {0},
};

/* The causes need no vPMU, and hardware events would only add to the cost. */
static const struct measure_defaults defaults = {.events = "task-clock",
                                                 .exits = EXITS_DETAIL,
                                                 .selector = TARGET_TOP,
                                                 .overhead_ppm = DEFAULT_OVERHEAD_PPM};

struct why_run {
    struct measure_options measure;
    struct replay replay;
    bool json;
    struct runtime runtime;
    struct episodes *episodes;
    struct map followed; /* the pids of the VMs that were measured without having been chosen */
    char agent[VM_NAME_SIZE + ADDRESS_TEXT_SIZE];
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct why_run *run = target;
    run->json |= id == OPTION_JSON;
    struct moment *moment = id == OPTION_AT     ? &run->replay.at
                            : id == OPTION_FROM ? &run->replay.from
                                                : &run->replay.to;
    return id == OPTION_JSON ? 0 : moment_parse(value, moment, error);
}

/* The --agent that reached a VM, as a suggested command needs it. */
static const char *find_agent(void *context, const struct vm_identity *vm)
{
    struct why_run *run = context;
    const struct vm_filter *filter = &run->measure.filter;
    VEC_EACH(agent, &filter->agents) {
        char address[ADDRESS_TEXT_SIZE];
        address_format(&agent->address, address);
        if (agent->vm[0] ? vm_match(agent->vm, vm) != 0
                         : text_equal(vm->name, address) || (vm->pid && filter->vms.count == 1)) {
            TEXT_FORMAT(run->agent, "%s%s%s", agent->vm, agent->vm[0] ? "=" : "", address);
            return run->agent;
        }
    }
    return NULL;
}

static int write_answers(struct why_run *run, const struct snapshot *totals, int status)
{
    struct why_report report = {.scene = {totals, run->episodes},
                                .is_dated = run->replay.path != NULL,
                                .is_of_history = run->replay.is_history,
                                .span = {run->replay.first.wall_ns, run->replay.last.wall_ns},
                                .gaps = run->replay.gaps,
                                .agent_of = find_agent,
                                .context = run};
    VEC_EACH(vm, &totals->vms)
        if (replay_has_chosen(&run->replay, &vm->vm) && !map_get(&run->followed, vm->vm.pid))
            verdict_init(VEC_ADD(&report.verdicts), vm, episodes_finish(run->episodes, vm),
                         report.is_of_history);
    if (!run->json)
        VEC_SORT(&report.verdicts, verdict_worst_first);
    (run->json ? why_write_json : why_write_text)(stdout, &report);
    VEC_EACH(verdict, &report.verdicts)
        verdict_deinit(verdict);
    VEC_FREE(&report.verdicts);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    struct error error;
    error_errno(&error, errno, "cannot write the answer");
    return error.code == EPIPE ? STATUS_FAILED : command_fail(STATUS_FAILED, &error);
}

static void ignore_message(void *context, const char *text)
{
    (void)context, (void)text;
}

/* The VM that held this one up, if its processes have not been measured. */
static const struct list_row *find_neighbour(const struct vm_snapshot *vm, const struct snapshot *measured,
                                             enum row_kind resource, bool with_top)
{
    const struct list_row *holder = neighbour_of(vm, resource);
    if (!holder)
        return NULL;
    VEC_EACH(known, &vm->neighbours)
        if (known->kind == resource)
            return NULL;
    VEC_EACH(other, &measured->vms)
        if (with_top && other->vm.pid == holder->id)
            return NULL;
    return holder;
}

/* Asks the VMs that are to blame for their busiest processes. They learn nothing of the VMs that they held
 * up. */
static void measure_neighbours(struct why_run *run, struct snapshot *totals)
{
    struct snapshot others = {0};
    char patterns[NEIGHBOURS_MAX][TEXT_NUMBER_SIZE];
    struct measure_options measure = {.duration_ns = NEIGHBOUR_MS * NS_PER_MS,
                                      .watch.overhead_ppm = run->measure.watch.overhead_ppm,
                                      .overhead_given = true};
    bool with_top = run->measure.watch.selectors.items[0].kind == TARGET_TOP;
    VEC_EACH(vm, &totals->vms) {
        for (size_t n = 0; n < ARRAY_COUNT(neighbour_resources); n++) {
            const struct list_row *neighbour = find_neighbour(vm, totals, neighbour_resources[n], with_top);
            if (!neighbour || measure.filter.vms.count == NEIGHBOURS_MAX)
                continue;
            TEXT_FORMAT(patterns[measure.filter.vms.count], "pid:%u", (unsigned)neighbour->id);
            const char *pattern = patterns[measure.filter.vms.count];
            VEC_PUSH(&measure.filter.vms, pattern);
        }
    }
    const struct measure_defaults plain = {
        .events = defaults.events, .exits = EXITS_OFF, .selector = TARGET_TOP};
    if (measure.filter.vms.count > 0 && measure_finish(&measure, &plain, NULL, NULL) == 0) {
        int status;
        struct session *session = runtime_next_session(
            &run->runtime, (struct session_options){.measure = &measure, .hooks.message = ignore_message});
        if (session_run(session, &status))
            session_totals(session, &others);
        session_destroy(session);
    }
    VEC_EACH(vm, &totals->vms) {
        for (size_t n = 0; n < ARRAY_COUNT(neighbour_resources); n++) {
            if (!find_neighbour(vm, totals, neighbour_resources[n], with_top))
                continue;
            vm->neighbours_came_later = true;
            neighbours_note(vm, &others, neighbour_resources[n]);
        }
    }
    snapshot_deinit(&others);
    measure_options_deinit(&measure);
}

static int take_live_interval(void *context, const struct snapshot *interval, struct error *error)
{
    (void)error;
    episodes_add(((struct why_run *)context)->episodes, interval);
    return 0;
}

static void note_if_followed(void *context, struct guest *guest)
{
    struct why_run *run = context;
    if (guest->is_followed)
        map_put(&run->followed, guest->vm.identity.pid, run);
}

static int take_recorded_interval(void *context, const struct snapshot *interval, uint64_t elapsed_ns,
                                  struct error *error)
{
    (void)elapsed_ns;
    return take_live_interval(context, interval, error);
}

static int explain_live(struct why_run *run, char **command)
{
    struct measure_options *measure = &run->measure;
    struct error error;
    measure->watch.per_thread = true;
    measure->watch.waits = WAITS_WITH_HOT_FUNCTIONS;
    measure->attribute_steal = !measure->filter.local;
    if (!measure->duration_ns && !command)
        measure->duration_ns = DEFAULT_SECONDS * NS_PER_SECOND;
    if (measure_finish(measure, &defaults, command, &error) < 0)
        return command_fail(STATUS_USAGE, &error);

    int status;
    struct snapshot totals = {0};
    struct session_options options = {
        .measure = measure,
        .hooks = {run, .interval = take_live_interval, .leaving = note_if_followed},
        .checks_settings = true,
        .follows_peers = true};
    struct session *session = runtime_start_session(&run->runtime, options, &status);
    bool has_measured = session && session_run(session, &status);
    if (has_measured)
        session_totals(session, &totals);
    session_destroy(session);
    if (has_measured) {
        measure_neighbours(run, &totals);
        status = write_answers(run, &totals, status);
    }
    snapshot_deinit(&totals);
    runtime_deinit(&run->runtime);
    return status;
}

/* A neighbour's processes come from the VMs that were not chosen. */
static int replay_totals(struct why_run *run, struct snapshot *totals, struct error *error)
{
    const struct replay_hook hook = {take_recorded_interval, run, .wants_all_vms = true};
    if (replay_run(&run->replay, hook, totals, error) < 0)
        return -1;
    VEC_EACH(vm, &totals->vms)
        if (replay_has_chosen(&run->replay, &vm->vm))
            return 0;
    return error_set(error, "%s has no interval of such a VM in that span", run->replay.path);
}

static int explain_recording(struct why_run *run, const char *path, char **command)
{
    const struct measure_options *measure = &run->measure;
    struct error error;
    if (command || measure->watch.selectors.count || measure->duration_ns || measure->filter.local ||
        measure->filter.agents.count || measure->overhead_given || measure->interval_given) {
        error_set(&error, "with a recording or a history, only --vm, --at, --from, --to and --json apply; to "
                          "run a command, "
                          "put -- before it");
        return command_fail(STATUS_USAGE, &error);
    }
    VEC_EACH(pattern, &measure->filter.vms)
        VEC_PUSH(&run->replay.vms, *pattern);
    if (replay_check_span(&run->replay, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    if (!path && !file_exists(HISTORY_PACKAGED_PATH)) {
        error_set(&error, "this host has no history in " HISTORY_PACKAGED_PATH ": turn `history` on in "
                          "/etc/vmperf/vmperf.ini, or name a recording or a history's folder");
        return command_fail(STATUS_FAILED, &error);
    }
    if (replay_open(&run->replay, path ? path : HISTORY_PACKAGED_PATH, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    if (replay_check_vms(&run->replay, &error) < 0)
        return command_fail(error.code ? STATUS_FAILED : STATUS_USAGE, &error);
    struct snapshot totals = {0};
    int status = replay_totals(run, &totals, &error) < 0 ? command_fail(STATUS_FAILED, &error)
                                                         : write_answers(run, &totals, STATUS_OK);
    snapshot_deinit(&totals);
    return status;
}

/* An operand is a VM unless it is a file, or looks like the name of one. */
static int explain(struct why_run *run, const char *operand, char **command)
{
    if (operand && (strchr(operand, '/') || text_ends_with(operand, ".vmperf") || file_exists("%s", operand)))
        return explain_recording(run, operand, command);
    if (operand)
        VEC_PUSH(&run->measure.filter.vms, operand);
    if (run->replay.at.kind || run->replay.from.kind || run->replay.to.kind)
        return explain_recording(run, NULL, command);
    return explain_live(run, command);
}

int why_command(int argc, char **argv)
{
    struct why_run run = {.episodes = episodes_create()};
    const struct option_group groups[] = {vm_filter_options(&run.measure.filter),
                                          measure_target_options(&run.measure),
                                          {"Options", specs, apply_option, &run},
                                          measure_duration_options(&run.measure),
                                          measure_resolution_options(&run.measure)};
    struct options options = {
        .usage =
            "vmperf why [VM] [OPTION...] [-- COMMAND...]\n       vmperf why [FILE|DIR] [--vm VM] [--at T | "
            "--from T [--to T]] [--json]",
        .about =
            "Says which VMs and processes are held up, by what, when, and what to try. It needs no vPMU.\n"
            "Without an agent it explains the VM as a whole. FILE is a recording, and DIR a history.\n"
            "With a time and neither of those, it reads the service's history in " HISTORY_PACKAGED_PATH
            ".\n\n"
            "Defaults: --top 5 -d 10s --overhead 5",
        .examples = "  sudo vmperf why\n  sudo vmperf why shop -n nginx\n  sudo vmperf why --at 03:00\n"
                    "  sudo vmperf why --from -24h\n  vmperf why bad.vmperf --from +10s "
                    "--to +40s",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = measure_hints,
        .takes_command = true,
        .most_operands = 1,
    };
    int status;
    if (options_parse(&options, argc, argv, &status))
        status = explain(&run, options.operand_count ? options.operands[0] : NULL, options.command);
    episodes_destroy(run.episodes);
    map_deinit(&run.followed);
    replay_deinit(&run.replay);
    measure_options_deinit(&run.measure);
    return status;
}
