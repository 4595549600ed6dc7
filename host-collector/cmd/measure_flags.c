#include "cmd/measure_flags.h"

#include "base/clock.h"
#include "base/parse.h"
#include "base/text.h"
#include "model/metric_sets.h"
#include "pattern/pattern.h"
#include "perf/event.h"

enum {
    /* A selector's option has its kind as its id. */
    OPTION_AS = TARGET_KIND_COUNT,
    OPTION_NO_INHERIT,
    OPTION_EVENT,
    OPTION_METRICS,
    OPTION_CHILDREN,
    OPTION_PER_THREAD,
    OPTION_OVERHEAD,
    OPTION_REQUIRE,
    OPTION_HOST_EVENTS,
    OPTION_EXITS,
    OPTION_PER_PROCESS,
    OPTION_PER_VCPU,
    OPTION_ATTRIBUTE_EXITS,
    OPTION_INTERVAL,
    OPTION_ATTRIBUTE_STEAL,
    OPTION_DURATION,
};

enum {
    INTERVAL_LEAST_MS = 10,
    INTERVAL_MOST_MS = 3600 * 1000
};

const struct measure_defaults measure_usual_defaults = {
    .events = WATCH_DEFAULT_EVENTS,
    .host_events = "cycles,instructions",
    .exits = EXITS_TIME,
    .selector = TARGET_TOP,
};

const struct option_hint measure_hints[] = {
    {"-n", "takes a process name here (to count nothing on the host, use --host-events none)"},
    {"-x", "for CSV, use --csv"},
    {"-j", "for JSON, use --json"},
    {"-G", "for a cgroup, use --cgroup PATH"},
    {"-C", "CPUs cannot be chosen; -a counts the whole guest, and --per-vcpu splits the host side"},
    {"--cpu", "CPUs cannot be chosen; -a counts the whole guest, and --per-vcpu splits the host side"},
    {"--topdown", "use -M topdown"},
    {"-A", "to split the counts, use --per-process, --per-thread or --per-vcpu"},
    {"-i", "to leave out child processes, use --no-inherit"},
    {"-r", "to compare runs, use \"vmperf record\" and \"vmperf diff\""},
    {"-g", "\"vmperf profile\" takes call chains, always"},
    {"-F", "\"vmperf profile\" takes samples, and \"vmperf record\" keeps counts"},
    {"--freq", "\"vmperf profile\" takes samples, and \"vmperf record\" keeps counts"},
    {"--call-graph", "\"vmperf profile\" takes call chains, and \"vmperf record\" keeps counts"},
    {"--timeout", "use -d DURATION"},
    {"--interval-print", "use -I MS"},
    {"--all-cpus", "use -a"},
    {"--guest", "-e counts in the guest, and --host-events counts guest mode from the host"},
    {"--host", "--host-events counts guest mode and host mode apart"},
    {0},
};

int measure_check_selector(const struct selector *selector, struct error *error)
{
    if (selector->kind != TARGET_MATCH)
        return 0;
    regex_t pattern;
    if (pattern_compile(&pattern, selector->argument, error) < 0)
        return error_prefix(error, "--match \"%.100s\" is not a regular expression that can be used",
                            selector->name);
    regfree(&pattern);
    return 0;
}

static int add_selector(struct watch *watch, enum target_kind kind, const char *value, struct error *error)
{
    if (watch_add_selector(watch, kind, value ? value : "", error) < 0)
        return -1;
    return measure_check_selector(&watch->selectors.items[watch->selectors.count - 1], error);
}

static int rename_target(struct watch *watch, const char *name, struct error *error)
{
    if (!watch->selectors.count)
        return error_set(error, "--as names the selector before it, and there is none");
    struct selector *last = &watch->selectors.items[watch->selectors.count - 1];
    if (last->kind == TARGET_TOP)
        return error_set(error, "--as cannot follow --top, whose targets are named after their processes");
    if (!name[0] || !TEXT_CLEAN(last->name, name))
        return error_set(error, "the name after --as must have 1 to %d bytes", TARGET_NAME_SIZE - 1);
    return 0;
}

/* A name that this machine does not know may be known in a guest, so only its form is judged here. */
static int add_guest_events(event_spec_vec *events, const char *list, struct error *error)
{
    size_t first = events->count;
    if (event_specs_parse(events, list, error) < 0)
        return -1;
    for (size_t i = first; i < events->count; i++)
        if (perf_check_name(events->items[i].name, error) == PERF_NAME_MALFORMED)
            return -1;
    return 0;
}

static int choose_exits(struct measure_options *measure, const char *value, struct error *error)
{
    static const char *const modes[] = {
        [EXITS_OFF] = "off", [EXITS_COUNT] = "count", [EXITS_TIME] = "time", [EXITS_DETAIL] = "detail"};
    int mode = text_find(modes, ARRAY_COUNT(modes), value);
    if (mode < 0)
        return error_set(error, "--exits takes off, count, time or detail, not \"%s\"", value);
    measure->exits = (enum exits_mode)mode;
    measure->exits_given = true;
    return 0;
}

static int choose_interval(struct measure_options *measure, const char *value, struct error *error)
{
    uint64_t ms;
    if (parse_in_range("-I, in milliseconds,", value, INTERVAL_LEAST_MS, INTERVAL_MOST_MS, &ms, error) < 0)
        return -1;
    measure->interval_ns = ms * NS_PER_MS;
    measure->interval_given = true;
    return 0;
}

static int choose_duration(struct measure_options *measure, const char *value, struct error *error)
{
    if (strchr("-/", value[0]) || text_equal(value, "d") || text_equal(value, "dd"))
        return error_set(error,
                         "-d takes a duration here; for cache events, as perf's -d adds, use -M cache");
    if (parse_duration(value, &measure->duration_ns, error) < 0)
        return error_prefix(error, "-d takes a duration here (for perf's -d, use -M cache)");
    return measure->duration_ns ? 0 : error_set(error, "-d must be longer than 0");
}

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct measure_options *measure = target;
    switch (id) {
    case OPTION_AS:
        return rename_target(&measure->watch, value, error);
    case OPTION_NO_INHERIT:
        measure->watch.no_inherit = true;
        return 0;
    case OPTION_EVENT:
        return add_guest_events(&measure->watch.events, value, error);
    case OPTION_METRICS:
        return metric_sets_parse(&measure->watch.metric_sets, value, error);
    case OPTION_REQUIRE:
        return add_guest_events(&measure->required, value, error);
    case OPTION_HOST_EVENTS:
        measure->host_events_given = true;
        return text_equal(value, "none") ? 0 : event_specs_parse(&measure->host_events, value, error);
    case OPTION_EXITS:
        return choose_exits(measure, value, error);
    case OPTION_PER_PROCESS:
        measure->watch.per_process = true;
        return 0;
    case OPTION_PER_THREAD:
        measure->watch.per_thread = true;
        return 0;
    case OPTION_CHILDREN:
        measure->watch.children = true;
        return 0;
    case OPTION_OVERHEAD:
        measure->overhead_given = true;
        return watch_parse_overhead(value, &measure->watch.overhead_ppm, error) < 0
                   ? error_prefix(error, "--overhead")
                   : 0;
    case OPTION_PER_VCPU:
        measure->per_vcpu = true;
        return 0;
    case OPTION_ATTRIBUTE_EXITS:
        measure->attribute_exits = true;
        return 0;
    case OPTION_ATTRIBUTE_STEAL:
        measure->attribute_steal = true;
        return 0;
    case OPTION_INTERVAL:
        return choose_interval(measure, value, error);
    case OPTION_DURATION:
        return choose_duration(measure, value, error);
    default:
        return add_selector(&measure->watch, (enum target_kind)id, value, error);
    }
}

struct option_group measure_target_options(struct measure_options *measure)
{
    static const struct option_spec specs[] = {
        {TARGET_NAME, 'n', "name", "GLOB", "processes by name, now and later, and what they start"},
        {TARGET_PID, 'p', "pid", "PID,...", "processes by their pids in the guest; needs exactly one guest"},
        {TARGET_THREAD, 't', "tid", "TID,...", "threads by their ids in the guest; needs exactly one guest"},
        {TARGET_ALL, 'a', "all", NULL, "everything in the guest, its kernel too"},
        {TARGET_MATCH, 0, "match", "REGEX", "processes by command line"},
        {TARGET_UNIT, 0, "unit", "NAME", "a systemd unit and its instances, by name or glob"},
        {TARGET_CGROUP, 0, "cgroup", "PATH", "cgroups, by path or glob"},
        {TARGET_CONTAINER, 0, "container", "NAME", "containers, by name, glob or the start of the id"},
        {TARGET_POD, 0, "pod", "[NS/]NAME", "Kubernetes pods, by name or glob"},
        {TARGET_TOP, 0, "top", "N", "one target for each of the N busiest programs, containers or pods"},
        {OPTION_AS, 0, "as", "NAME", "name the target of the selector before it"},
        {OPTION_CHILDREN, 0, "children", NULL, "also take the descendants that a target already has"},
        {OPTION_NO_INHERIT, 0, "no-inherit", NULL, "leave out the processes that a target starts"},
        {0},
    };
    return (struct option_group){"Targets in the guest (each selector makes one)", specs, apply_option,
                                 measure};
}

struct option_group measure_event_options(struct measure_options *measure)
{
    static const struct option_spec specs[] = {
        {OPTION_EVENT, 'e', "event", "EVENT,...",
         "guest events, in perf's or libpfm4's spelling; repeatable"},
        {OPTION_METRICS, 'M', "metrics", "SET,...",
         "add the events and figures of ipc, branches, cache, tlb or topdown"},
        {OPTION_REQUIRE, 0, "require", "EVENT,...", "exit as \"vmperf check\" would unless these count"},
        {0},
    };
    return (struct option_group){"Events", specs, apply_option, measure};
}

struct option_group measure_host_options(struct measure_options *measure)
{
    static const struct option_spec specs[] = {
        {OPTION_HOST_EVENTS, 0, "host-events", "EVENT,...", "events to count on the VMM's threads, or none"},
        {OPTION_EXITS, 0, "exits", "off|count|time|detail",
         "leave exits out, count them by reason, time them too, or\nalso list the registers, ports and "
         "addresses behind them"},
        {0},
    };
    return (struct option_group){"The host's side", specs, apply_option, measure};
}

struct option_group measure_detail_options(struct measure_options *measure)
{
    static const struct option_spec specs[] = {
        {OPTION_PER_PROCESS, 0, "per-process", NULL, "split each target by process"},
        {OPTION_PER_THREAD, 0, "per-thread", NULL, "split each target by thread"},
        {OPTION_PER_VCPU, 0, "per-vcpu", NULL, "give each vCPU's run time, wait time and exits"},
        {OPTION_ATTRIBUTE_EXITS, 0, "attribute-exits", NULL,
         "split each VM's exits by the target that was running"},
        {OPTION_ATTRIBUTE_STEAL, 0, "attribute-steal", NULL,
         "split each VM's steal by what held its host CPUs"},
        {0},
    };
    return (struct option_group){"More detail", specs, apply_option, measure};
}

#define OVERHEAD_SPEC                                                                                        \
    {OPTION_OVERHEAD, 0, "overhead", "PERCENT|none",                                                         \
     "the share of the guest's busy time that measuring may add\nto its context switches; beyond it, some "  \
     "figures are\nestimates (default: 2; for why, 5)"}

struct option_group measure_resolution_options(struct measure_options *measure)
{
    static const struct option_spec specs[] = {
        {OPTION_INTERVAL, 'I', "interval", "MS", "the resolution of episodes (default: 1000; at least 10)"},
        OVERHEAD_SPEC,
        {0},
    };
    return (struct option_group){NULL, specs, apply_option, measure};
}

struct option_group measure_interval_options(struct measure_options *measure)
{
    static const struct option_spec specs[] = {
        {OPTION_INTERVAL, 'I', "interval", "MS", "the time between readings (default: 1000; at least 10)"},
        OVERHEAD_SPEC,
        {0},
    };
    return (struct option_group){"Options", specs, apply_option, measure};
}

struct option_group measure_duration_options(struct measure_options *measure)
{
    static const struct option_spec specs[] = {
        {OPTION_DURATION, 'd', "duration", "DURATION",
         "stop after this long: 500ms, 10s, 2m, 1h or bare seconds"},
        {0},
    };
    return (struct option_group){NULL, specs, apply_option, measure};
}

static int add_default_selector(struct measure_options *measure, enum target_kind kind, struct error *error)
{
    if (measure->filter.local && measure->command) {
        /* The session puts in the pid, once there is a process. */
        struct selector *selector = VEC_ADD(&measure->watch.selectors);
        const char *slash = strrchr(measure->command[0], '/');
        selector->kind = TARGET_COMMAND;
        TEXT_CLEAN(selector->name, slash && slash[1] ? slash + 1 : measure->command[0]);
        return selector->name[0] ? 0 : error_set(error, "the command's name is empty");
    }
    return kind == TARGET_KIND_COUNT
               ? 0
               : watch_add_selector(&measure->watch, kind, kind == TARGET_TOP ? "5" : "", error);
}

int measure_finish(struct measure_options *measure, const struct measure_defaults *defaults, char **command,
                   struct error *error)
{
    measure->command = command;
    if (!measure->interval_given)
        measure->interval_ns = NS_PER_SECOND;
    if (!measure->overhead_given)
        measure->watch.overhead_ppm =
            defaults->overhead_ppm ? defaults->overhead_ppm : WATCH_DEFAULT_OVERHEAD_PPM;
    if (!measure->exits_given)
        measure->exits = defaults->exits;
    if (!measure->watch.events.count && defaults->events &&
        event_specs_parse(&measure->watch.events, defaults->events, error) < 0)
        return -1;
    if (metric_sets_add_events(&measure->watch, error) < 0)
        return -1;
    if (!measure->host_events_given && defaults->host_events &&
        event_specs_parse(&measure->host_events, defaults->host_events, error) < 0)
        return -1;
    if (!measure->watch.selectors.count && add_default_selector(measure, defaults->selector, error) < 0)
        return -1;
    if (measure->watch.children && measure->watch.no_inherit)
        return error_set(error, "--children and --no-inherit contradict each other");
    if (measure->attribute_exits && measure->exits == EXITS_OFF)
        return error_set(error, "--attribute-exits needs exits, and --exits is off");
    if (measure->filter.local && (measure->attribute_exits || measure->attribute_steal || measure->per_vcpu))
        return error_set(error, "%s needs the VM's host, and --local has none",
                         measure->per_vcpu          ? "--per-vcpu"
                         : measure->attribute_exits ? "--attribute-exits"
                                                    : "--attribute-steal");
    return watch_check_targets(&measure->watch, error);
}
