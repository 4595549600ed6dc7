#include <errno.h>

#include "base/command.h"
#include "base/log.h"
#include "cmd/commands.h"
#include "cmd/measure_flags.h"
#include "cmd/runtime.h"
#include "views/text/output.h"

enum {
    OPTION_JSON,
    OPTION_CSV,
    OPTION_OUTPUT
};

static const struct option_spec specs[] = {
    {OPTION_JSON, 0, "json", NULL, "JSON Lines: an object per VM and interval, then the totals"},
    {OPTION_CSV, 0, "csv", NULL, "CSV, one number a row"},
    {OPTION_OUTPUT, 'o', "output", "FILE", "write to FILE instead of standard output"},
    {0},
};

struct stat_run {
    struct measure_options measure;
    struct output output;
    const char *path;
    struct output_file file; /* open if there is a path */
    struct runtime runtime;
    struct session *session;
    bool totals_only;
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct stat_run *run = target;
    if (id != OPTION_OUTPUT)
        return output_choose(&run->output.format, id == OPTION_JSON ? OUTPUT_JSON : OUTPUT_CSV, error);
    run->path = value;
    return 0;
}

static void on_published(void *context, struct broker_message *reply, const struct error *failure)
{
    struct stat_run *run = context;
    if (!reply) {
        log_message("%s", failure->text);
        session_fail(run->session);
    }
    session_release(run->session);
}

/* The file is replaced only now, so that a mistyped VM costs no earlier result. It is then written as the run
 * goes. */
static int on_starting(void *context, struct error *error)
{
    struct stat_run *run = context;
    if (!run->path)
        return 0;
    run->output.file = output_file_stream(&run->file, error);
    if (!run->output.file)
        return -1;
    session_hold(run->session);
    runtime_publish(&run->runtime, on_published, run);
    return 0;
}

static int on_interval(void *context, const struct snapshot *interval, struct error *error)
{
    struct stat_run *run = context;
    return run->totals_only ? 0 : output_write(&run->output, interval, error);
}

static int measure(struct stat_run *run)
{
    const struct measure_options *measure = &run->measure;
    run->totals_only = run->output.format == OUTPUT_TEXT && !measure->interval_given &&
                       (measure->duration_ns || measure->command);
    const struct session_options options = {
        .measure = measure,
        .hooks = {.context = run, .starting = on_starting, .interval = on_interval},
    };
    int status;
    struct session *session = run->session = runtime_start_session(&run->runtime, options, &status);
    if (session && session_run(session, &status)) {
        struct snapshot totals = {0};
        struct error error;
        session_totals(session, &totals);
        if (output_write(&run->output, &totals, &error) < 0)
            status = error.code == EPIPE ? STATUS_FAILED : command_fail(STATUS_FAILED, &error);
        snapshot_deinit(&totals);
    }
    session_destroy(session);
    runtime_deinit(&run->runtime);
    return status;
}

static int parse_and_measure(struct stat_run *run, int argc, char **argv)
{
    const struct option_group groups[] = {
        vm_filter_options(&run->measure.filter), measure_target_options(&run->measure),
        measure_event_options(&run->measure),    measure_host_options(&run->measure),
        measure_detail_options(&run->measure),   measure_interval_options(&run->measure),
        measure_duration_options(&run->measure), {NULL, specs, apply_option, run},
    };
    struct options options = {
        .usage = "vmperf stat [OPTION...] [-- COMMAND...]",
        .about = "Counts events of processes in guests, beside each VM's totals, steal and exits as the host "
                 "sees them.\n"
                 "It ends after -d, when COMMAND ends, or at Ctrl-C. COMMAND runs on the host; with --local "
                 "and no\n"
                 "selector it is the target.\n\n"
                 "Defaults: --top 5 -e " WATCH_DEFAULT_EVENTS "\n"
                 "          --host-events cycles,instructions --exits time",
        .examples = "  sudo vmperf stat --vm web1 -n nginx -d 10s\n"
                    "  sudo vmperf stat --unit postgresql -I 500 --json\n"
                    "  vmperf stat --local -- make",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = measure_hints,
        .takes_command = true,
    };
    int status;
    struct error error;
    if (!options_parse(&options, argc, argv, &status))
        return status;
    if (measure_finish(&run->measure, &measure_usual_defaults, options.command, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    if (!run->path)
        return measure(run);

    if (output_file_open(&run->file, run->path, NULL, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    runtime_plan_output(&run->runtime, &run->file);
    status = measure(run);
    if (status == STATUS_OK && output_file_flush(&run->file, &error) < 0)
        status = command_fail(STATUS_FAILED, &error);
    output_file_close(&run->file);
    return status;
}

int stat_command(int argc, char **argv)
{
    struct stat_run run = {.output = {.file = stdout}};
    int status = parse_and_measure(&run, argc, argv);
    measure_options_deinit(&run.measure);
    return status;
}
