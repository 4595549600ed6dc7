#include <errno.h>

#include "base/clock.h"
#include "base/command.h"
#include "base/options.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "store/replay.h"
#include "views/text/comparison_output.h"

enum {
    OPTION_JSON = SIDES /* the others are the sides */
};

struct diff_run {
    struct replay replays[SIDES];
    bool json;
};

static const struct option_spec specs[] = {
    {BEFORE, 0, "before", "T..T", "take this span of BEFORE, with times as for report --from"},
    {AFTER, 0, "after", "T..T", "and this of AFTER, which may then be left out if it is the same"},
    {OPTION_JSON, 0, "json", NULL, "one JSON object for each VM"},
    {0},
};

static const struct option_hint hints[] = {
    {"-o", "redirect the output with > FILE"},
    {0},
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct diff_run *run = target;
    run->json |= id == OPTION_JSON;
    if (id == OPTION_JSON)
        return 0;
    const char *dots = strstr(value, "..");
    if (!dots)
        return error_set(error, "'%s' is not a span: give one such as 02:00..02:30 or -1h..", value);
    struct replay *replay = &run->replays[id];
    char from[128];
    TEXT_FORMAT(from, "%.*s", (int)(dots - value), value);
    if ((from[0] && moment_parse(from, &replay->from, error) < 0) ||
        (dots[2] && moment_parse(dots + 2, &replay->to, error) < 0))
        return -1;
    return replay_check_span(replay, error);
}

static int add_interval(void *summary, const struct snapshot *interval, uint64_t elapsed_ns,
                        struct error *error)
{
    (void)elapsed_ns, (void)error;
    summary_add(summary, interval);
    return 0;
}

static int summarise(const char *path, struct replay *replay, struct summary *summary, struct error *error)
{
    if (replay_open(replay, path, error) < 0)
        return -1;
    return replay_run(replay, (struct replay_hook){add_interval, .context = summary}, &summary->totals,
                      error);
}

static void write_heading(const char *side, const struct replay *replay)
{
    char host[1024], span[256];
    about_describe_host(&replay->about, host, sizeof host);
    replay_describe_span(replay, span, sizeof span);
    printf("%-7s %s, recorded on %s\n        %s\n", side, replay->path, host, span);
    VEC_EACH(gap, &replay->gaps)
        printf("        no data from %s to %s\n", clock_format(gap->from_ns, host),
               clock_format(gap->to_ns, span));
}

static int write_comparison(const struct replay replays[SIDES], const struct summary summaries[SIDES],
                            bool json, struct error *error)
{
    struct comparison comparison;
    comparison_init(&comparison, summaries);
    if (json) {
        comparison_write_json(stdout, &comparison);
    } else {
        write_heading("Before:", &replays[BEFORE]);
        write_heading("After:", &replays[AFTER]);
        comparison_write_text(stdout, &comparison);
    }
    comparison_deinit(&comparison);
    return fflush(stdout) != 0 || ferror(stdout) ? error_errno(error, errno, "cannot write the output") : 0;
}

int diff_command(int argc, char **argv)
{
    struct diff_run run = {0};
    struct replay *replays = run.replays;
    const struct option_group groups[] = {{"Options", specs, apply_option, &run}};
    struct options options = {
        .usage =
            "vmperf diff BEFORE AFTER [--json]\n       vmperf diff DIR --before T..T --after T..T [--json]",
        .about =
            "Compares two recordings: the rates of each VM and target, which of them changed by more than\n"
            "the noise, and whether the cause is the application, a wait in the guest, the host or exits.",
        .examples = "  vmperf diff good.vmperf bad.vmperf\n"
                    "  sudo vmperf diff /var/lib/vmperf --before 02:00..02:30 --after 03:00..03:30",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = hints,
        .least_operands = 1,
        .most_operands = SIDES,
    };
    int status;
    if (!options_parse(&options, argc, argv, &status))
        return status;

    struct error error;
    if (options.operand_count < SIDES && !replays[AFTER].from.kind && !replays[AFTER].to.kind) {
        error_set(&error, "give two recordings, or one with --before and --after");
        return command_fail(STATUS_USAGE, &error);
    }
    struct summary summaries[SIDES] = {0};
    int result = 0;
    for (enum side side = BEFORE; side < SIDES && result == 0; side++)
        result = summarise(options.operands[side < options.operand_count ? side : 0], &replays[side],
                           &summaries[side], &error);
    if (result == 0)
        result = write_comparison(replays, summaries, run.json, &error);
    for (enum side side = BEFORE; side < SIDES; side++) {
        summary_deinit(&summaries[side]);
        replay_deinit(&replays[side]);
    }
    if (result == 0)
        return STATUS_OK;
    /* A reader that has had enough, such as head, needs no complaint. */
    return error.code == EPIPE ? STATUS_FAILED : command_fail(STATUS_FAILED, &error);
}
