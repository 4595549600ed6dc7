/* vmperf why: measures, or reads a recording, and says where the time went. */
#include <errno.h>

#include "analysis/culprits.h"
#include "base/clock.h"
#include "base/command.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/measure_flags.h"
#include "cmd/runtime.h"
#include "cmd/vm_flags.h"
#include "store/replay.h"
#include "views/text/why_output.h"

enum {
    OPTION_JSON,
    OPTION_FROM,
    OPTION_TO
};

enum {
    DEFAULT_SECONDS = 10,
    DEFAULT_OVERHEAD_PPM = 50000,
    NEIGHBOUR_MS = 1000,
    NEIGHBOURS_MAX = 4,
    NEIGHBOUR_WAIT_DIVISOR = 50
};

static const struct option_spec specs[] = {
    {OPTION_JSON, 0, "json", NULL, "JSON Lines: an object for each VM"},
    {OPTION_FROM, 0, "from", "T", "in FILE, start here: 2026-12-25T09:00:00Z, or +30s after its start"},
    {OPTION_TO, 0, "to", "T", "in FILE, end here"},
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
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct why_run *run = target;
    run->json |= id == OPTION_JSON;
    return id == OPTION_JSON
               ? 0
               : moment_parse(value, id == OPTION_FROM ? &run->replay.from : &run->replay.to, error);
}

static int write_answers(const struct why_run *run, const struct snapshot *totals,
                         const struct snapshot *others, int status)
{
    VEC_EACH(vm, &totals->vms) {
        fputs(vm == totals->vms.items || run->json ? "" : "\n", stdout);
        (run->json ? why_write_json : why_write_text)(stdout, vm, others);
    }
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

/* The VM that held this one's CPUs, if that cost it something and its processes have not been measured. */
static const struct share *find_neighbour(const struct vm_snapshot *vm, const struct snapshot *measured,
                                          bool with_top)
{
    const struct share *holder = culprit_of_steal(&vm->host);
    if (!holder || holder->kind != SHARE_VM || holder->amount < vm->span_ns / NEIGHBOUR_WAIT_DIVISOR)
        return NULL;
    VEC_EACH(other, &measured->vms)
        if (with_top && other->vm.pid == holder->id)
            return NULL;
    return holder;
}

/* Asks the VMs that are to blame for their busiest processes. They learn nothing of the VMs that they held
 * up. */
static void measure_neighbours(struct why_run *run, const struct snapshot *totals, struct snapshot *others)
{
    char patterns[NEIGHBOURS_MAX][TEXT_NUMBER_SIZE];
    struct measure_options measure = {.duration_ns = NEIGHBOUR_MS * NS_PER_MS,
                                      .watch.overhead_ppm = run->measure.watch.overhead_ppm,
                                      .overhead_given = true};
    bool with_top = run->measure.watch.selectors.items[0].kind == TARGET_TOP;
    VEC_EACH(vm, &totals->vms) {
        const struct share *neighbour = find_neighbour(vm, totals, with_top);
        if (neighbour && measure.filter.vms.count < NEIGHBOURS_MAX) {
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
            session_totals(session, others);
        session_destroy(session);
    }
    measure_options_deinit(&measure);
}

static int explain_live(struct why_run *run, char **command)
{
    struct measure_options *measure = &run->measure;
    struct error error;
    if (run->replay.from.given || run->replay.to.given) {
        error_set(&error, "--from and --to need a recording; to measure for a time, use -d");
        return command_fail(STATUS_USAGE, &error);
    }
    measure->watch.per_thread = true;
    measure->attribute_steal = !measure->filter.local;
    if (!measure->duration_ns && !command)
        measure->duration_ns = DEFAULT_SECONDS * NS_PER_SECOND;
    if (measure_finish(measure, &defaults, command, &error) < 0)
        return command_fail(STATUS_USAGE, &error);

    int status;
    struct snapshot totals = {0}, others = {0};
    struct session *session =
        runtime_start_session(&run->runtime, (struct session_options){.measure = measure}, &status);
    bool has_measured = session && session_run(session, &status);
    if (has_measured)
        session_totals(session, &totals);
    session_destroy(session);
    if (has_measured) {
        snapshot_copy(&others, &totals);
        measure_neighbours(run, &totals, &others);
        status = write_answers(run, &totals, &others, status);
    }
    snapshot_deinit(&others);
    snapshot_deinit(&totals);
    runtime_deinit(&run->runtime);
    return status;
}

/* A neighbour's processes come from the VMs that were not chosen. */
static int replay_totals(struct replay *replay, struct snapshot *totals, struct snapshot *others,
                         struct error *error)
{
    char caveat[256];
    if (recording_caveat(replay->recording, caveat, sizeof caveat))
        log_message("%s: %s", recording_facts(replay->recording)->path, caveat);
    if (replay_plan(replay, error) < 0 || replay_run(replay, (struct replay_hook){0}, totals, error) < 0)
        return -1;
    if (totals->vms.count == 0)
        return error_set(error, "%s has no interval of such a VM in that span",
                         recording_facts(replay->recording)->path);
    struct replay all = *replay;
    all.vms.count = 0;
    if (replay->vms.count > 0)
        return replay_run(&all, (struct replay_hook){0}, others, error);
    snapshot_copy(others, totals);
    return 0;
}

static int explain_recording(struct why_run *run, const char *path, char **command)
{
    const struct measure_options *measure = &run->measure;
    struct error error;
    if (command || measure->watch.selectors.count || measure->duration_ns || measure->filter.local ||
        measure->filter.agents.count || measure->overhead_given) {
        error_set(
            &error,
            "with a recording, only --vm, --from, --to and --json apply; to run a command, put -- before it");
        return command_fail(STATUS_USAGE, &error);
    }
    VEC_EACH(pattern, &measure->filter.vms)
        VEC_PUSH(&run->replay.vms, *pattern);
    if (replay_check_span(&run->replay, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    if (!(run->replay.recording = recording_open(path, &error)))
        return command_fail(STATUS_FAILED, &error);
    if (replay_check_vms(&run->replay, &error) < 0)
        return command_fail(error.code ? STATUS_FAILED : STATUS_USAGE, &error);
    struct snapshot totals = {0}, others = {0};
    int status = replay_totals(&run->replay, &totals, &others, &error) < 0
                     ? command_fail(STATUS_FAILED, &error)
                     : write_answers(run, &totals, &others, STATUS_OK);
    snapshot_deinit(&others);
    snapshot_deinit(&totals);
    return status;
}

int why_command(int argc, char **argv)
{
    struct why_run run = {0};
    const struct option_group groups[] = {vm_filter_options(&run.measure.filter),
                                          measure_target_options(&run.measure),
                                          {"Options", specs, apply_option, &run},
                                          measure_duration_options(&run.measure),
                                          measure_overhead_options(&run.measure)};
    struct options options = {
        .usage = "vmperf why [OPTION...] [-- COMMAND...]\n       vmperf why FILE [--vm VM] [--from T] [--to "
                 "T] [--json]",
        .about = "Says where the time of processes in guests went, who is to blame, and what to try. It "
                 "needs no vPMU.\n"
                 "Without an agent it explains the VM as a whole. FILE is a recording.\n\n"
                 "Defaults: --top 5 -d 10s --overhead 5",
        .examples = "  sudo vmperf why --vm shop -n nginx\n  vmperf why bad.vmperf --from +10s --to +40s",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = measure_hints,
        .takes_command = true,
        .most_operands = 1,
    };
    int status;
    if (options_parse(&options, argc, argv, &status))
        status = options.operand_count ? explain_recording(&run, options.operands[0], options.command)
                                       : explain_live(&run, options.command);
    recording_close(run.replay.recording);
    VEC_FREE(&run.replay.vms);
    measure_options_deinit(&run.measure);
    return status;
}
