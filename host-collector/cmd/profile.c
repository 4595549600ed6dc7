#include "base/command.h"
#include "base/parse.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/measure_flags.h"
#include "cmd/profile_run.h"
#include "views/flame/formats.h"

enum {
    OPTION_FREQUENCY,
    OPTION_CALL_GRAPH,
    OPTION_OFF_CPU,
    OPTION_WITH_IDLE,
    OPTION_NO_INLINE,
    OPTION_PER_THREAD,
    OPTION_OUTPUT,
};

static const struct option_spec specs[] = {
    {OPTION_FREQUENCY, 'F', "frequency", "HZ",
     "samples a second on each busy CPU (default: 99); with\n--off-cpu, the most stacks a second (default: "
     "999)"},
    {OPTION_CALL_GRAPH, 0, "call-graph", "auto|fp|dwarf",
     "how to find callers: by frame pointers, by unwind tables,\n"
     "or by whichever each frame has (default: auto). auto,BYTES\n"
     "and dwarf,BYTES set how much stack is copied (default: 32768)"},
    {OPTION_OFF_CPU, 0, "off-cpu", NULL, "show where threads sleep, weighted by the time asleep"},
    {OPTION_WITH_IDLE, 0, "with-idle", NULL, "with --off-cpu, keep waits for work in the table"},
    {OPTION_PER_THREAD, 0, "per-thread", NULL, "add each thread's name as a frame"},
    {OPTION_NO_INLINE, 0, "no-inline", NULL, "count inlined functions as their callers"},
    {OPTION_OUTPUT, 'o', "output", "FILE",
     "also write a file, in the format of its ending:\n"
     "  .html    a flame graph with zoom and search\n"
     "  .svg     a flame graph as a plain picture\n"
     "  .folded  one stack a line\n"
     "  .pb.gz   for pprof"},
    {0},
};

static const struct option_hint hints[] = {
    {"-g", "call chains are always taken"},
    {"--freq", "use -F HZ"},
    {"-c", "a profile has a rate, not a period: use -F HZ"},
    {"-t", "a target is whole processes: use -p PID"},
    {"-G", "use --cgroup PATH"},
    {0},
};

struct profile_flags {
    struct measure_options measure;
    struct profile_options options;
    const char *path;
};

/* "MODE" or "MODE,BYTES", as in perf. */
static int parse_call_graph(const char *value, struct profile_options *options, struct error *error)
{
    static const char *const modes[] = {
        [CALL_GRAPH_AUTO] = "auto", [CALL_GRAPH_FP] = "fp", [CALL_GRAPH_DWARF] = "dwarf"};
    const char *comma = strchrnul(value, ',');
    char name[16];
    TEXT_FORMAT(name, "%.*s", (int)(comma - value), value);
    int mode = text_find(modes, ARRAY_COUNT(modes), name);
    if (mode < 0)
        return error_set(error, "--call-graph is auto, fp or dwarf, not \"%s\"", value);
    if (*comma && mode == CALL_GRAPH_FP)
        return error_set(error, "--call-graph fp copies no stack, so it takes no size");
    uint64_t size = 0;
    if (*comma && parse_in_range("the stack size of --call-graph", comma + 1, PROFILE_STACK_SIZE_MIN,
                                 PROFILE_STACK_SIZE_MAX, &size, error) < 0)
        return -1;
    options->call_graph = (enum call_graph)mode;
    options->stack_size = (uint32_t)roundup(size, 8);
    return 0;
}

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct profile_flags *request = target;
    uint64_t frequency;
    switch (id) {
    case OPTION_FREQUENCY:
        if (parse_in_range("-F", value, 1, PROFILE_FREQUENCY_MAX, &frequency, error) < 0)
            return -1;
        request->options.frequency = (uint32_t)frequency;
        break;
    case OPTION_CALL_GRAPH:
        return parse_call_graph(value, &request->options, error);
    case OPTION_OFF_CPU:
        request->options.off_cpu = true;
        break;
    case OPTION_WITH_IDLE:
        request->options.with_idle = true;
        break;
    case OPTION_NO_INLINE:
        request->options.inlined = false;
        break;
    case OPTION_PER_THREAD:
        request->options.per_thread = true;
        break;
    default:
        request->path = value;
    }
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
    if (request->options.off_cpu && request->measure.watch.events.count)
        return error_set(error, "--off-cpu measures time asleep, so it takes no -e");
    if (request->options.with_idle && !request->options.off_cpu)
        return error_set(error, "--with-idle needs --off-cpu");
    if (!request->options.frequency)
        request->options.frequency =
            request->options.off_cpu ? PROFILE_OFF_CPU_FREQUENCY_DEFAULT : PROFILE_FREQUENCY_DEFAULT;
    if (request->path && !flame_format_of(request->path))
        return error_set(error, "the ending of %s must tell the format: " FLAME_ENDINGS, request->path);
    return 0;
}

static int parse_and_run(struct profile_flags *request, int argc, char **argv)
{
    struct measure_options *measure = &request->measure;
    request->options.inlined = true;
    const struct option_group groups[] = {
        vm_filter_options(&measure->filter),
        measure_target_options(measure),
        measure_event_options(measure),
        measure_host_options(measure),
        {"Options", specs, apply_option, request},
        measure_duration_options(measure),
    };
    struct options options = {
        .usage = "vmperf profile [OPTION...] [-o FILE] [-- COMMAND...]",
        .about =
            "Samples call stacks in guests, and lists the hottest functions and call paths.\n"
            "It ends after -d, when COMMAND ends, or at Ctrl-C. COMMAND runs on the host; with --local\n"
            "and no selector it is the target. -e takes one event.\n\n"
            "Defaults: -a -F 99 -e cycles (cpu-clock where no PMU can sample) --host-events none --exits "
            "count",
        .examples = "  sudo vmperf profile --vm web1 -n nginx -d 10s -o nginx.html\n"
                    "  sudo vmperf profile --vm web1 -n postgres --off-cpu -d 10s\n"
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
    return profile_run(measure, &request->options, request->path);
}

int profile_command(int argc, char **argv)
{
    struct profile_flags request = {0};
    int status = parse_and_run(&request, argc, argv);
    measure_options_deinit(&request.measure);
    return status;
}
