#include "base/command.h"
#include "base/parse.h"
#include "cmd/commands.h"
#include "cmd/measure_flags.h"
#include "cmd/profile_run.h"
#include "views/flame/formats.h"

enum {
    OPTION_FREQUENCY,
    OPTION_OUTPUT
};

static const struct option_spec specs[] = {
    {OPTION_FREQUENCY, 'F', "frequency", "HZ", "samples a second on each busy CPU (default: 99)"},
    {OPTION_OUTPUT, 'o', "output", "FILE",
     "where to write, by its ending:\n"
     "  .html    a flame graph with zoom and search\n"
     "  .svg     a flame graph as a plain picture\n"
     "  .folded  one stack a line\n"
     "  .pb.gz   for pprof"},
    {0},
};

static const struct option_hint hints[] = {
    {"-g", "call chains are always taken"},
    {"--call-graph", "call chains are always taken, from frame pointers"},
    {"--freq", "use -F HZ"},
    {"-c", "a profile has a rate, not a period: use -F HZ"},
    {"-t", "a target is whole processes: use -p PID"},
    {"-G", "use --cgroup PATH"},
    {0},
};

struct profile_flags {
    struct measure_options measure;
    uint64_t frequency;
    const char *path;
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct profile_flags *request = target;
    if (id == OPTION_FREQUENCY)
        return parse_in_range("-F", value, 1, PROFILE_FREQUENCY_MAX, &request->frequency, error);
    request->path = value;
    return 0;
}

static int check_request(struct profile_flags *request, char **command, struct error *error)
{
    static const struct measure_defaults defaults = {.exits = EXITS_COUNT, .selector = TARGET_ALL};
    if (measure_finish(&request->measure, &defaults, command, error) < 0)
        return -1;
    if (request->measure.watch.events.count > 1)
        return error_set(error, "a profile samples one event, and -e names %zu",
                         request->measure.watch.events.count);
    if (!request->path)
        return error_set(error, "say where to write the profile: -o FILE, ending in " FLAME_ENDINGS);
    if (!flame_format_of(request->path))
        return error_set(error, "the ending of %s must tell the format: " FLAME_ENDINGS, request->path);
    return 0;
}

static int parse_and_run(struct profile_flags *request, int argc, char **argv)
{
    struct measure_options *measure = &request->measure;
    const struct option_group groups[] = {
        vm_filter_options(&measure->filter),
        measure_target_options(measure),
        measure_event_options(measure),
        measure_host_options(measure),
        {"Options", specs, apply_option, request},
        measure_duration_options(measure),
    };
    struct options options = {
        .usage = "vmperf profile [OPTION...] -o FILE [-- COMMAND...]",
        .about =
            "Samples call stacks in guests, names them there, writes FILE and lists the hottest functions.\n"
            "It ends after -d, when COMMAND ends, or at Ctrl-C. COMMAND runs on the host; with --local and "
            "no\n"
            "selector it is the target. -e takes one event.\n\n"
            "Defaults: -a -F 99 -e cycles (cpu-clock where no PMU can sample) --host-events none --exits "
            "count",
        .examples = "  sudo vmperf profile --vm web1 -n nginx -d 10s -o nginx.html\n"
                    "  sudo vmperf profile --vm 'web*' -F 999 -d 30s -o web.pb.gz\n"
                    "  vmperf profile --local -o make.svg -- make",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = hints,
        .takes_command = true,
    };
    int status;
    struct error error;
    if (!options_parse(&options, argc, argv, &status))
        return status;
    if (check_request(request, options.command, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    return profile_run(measure, (uint32_t)request->frequency, request->path);
}

int profile_command(int argc, char **argv)
{
    struct profile_flags request = {.frequency = PROFILE_FREQUENCY_DEFAULT};
    int status = parse_and_run(&request, argc, argv);
    measure_options_deinit(&request.measure);
    return status;
}
