#include <errno.h>

#include "base/command.h"
#include "base/log.h"
#include "base/options.h"
#include "cmd/commands.h"
#include "store/replay.h"
#include "views/text/comparison_output.h"

static const struct option_spec specs[] = {
    {0, 0, "json", NULL, "one JSON object for each VM"},
    {0},
};

static const struct option_hint hints[] = {
    {"-o", "redirect the output with > FILE"},
    {0},
};

static int choose_json(void *json, int id, const char *value, struct error *error)
{
    (void)id, (void)value, (void)error;
    *(bool *)json = true;
    return 0;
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
    replay->recording = recording_open(path, error);
    if (!replay->recording || replay_plan(replay, error) < 0)
        return -1;
    char caveat[256];
    if (recording_caveat(replay->recording, caveat, sizeof caveat))
        log_message("%s: %s", path, caveat);
    return replay_run(replay, (struct replay_hook){add_interval, summary}, &summary->totals, error);
}

static void write_heading(const char *side, const struct replay *replay)
{
    const struct recording_facts *facts = recording_facts(replay->recording);
    char host[1024], span[256];
    about_describe_host(&facts->about, host, sizeof host);
    replay_describe_span(replay, span, sizeof span);
    printf("%-7s %s, recorded on %s\n        %s\n", side, facts->path, host, span);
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
    bool json = false;
    const struct option_group groups[] = {{"Output", specs, choose_json, &json}};
    struct options options = {
        .usage = "vmperf diff BEFORE AFTER [--json]",
        .about =
            "Compares two recordings: the rates of each VM and target, which of them changed by more than\n"
            "the noise, and whether the cause is the application, a wait in the guest, the host or exits.",
        .examples = "  vmperf diff good.vmperf bad.vmperf",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = hints,
        .least_operands = SIDES,
        .most_operands = SIDES,
    };
    int status;
    if (!options_parse(&options, argc, argv, &status))
        return status;

    struct error error;
    struct replay replays[SIDES] = {0};
    struct summary summaries[SIDES] = {0};
    int result = 0;
    for (enum side side = BEFORE; side < SIDES && result == 0; side++)
        result = summarise(options.operands[side], &replays[side], &summaries[side], &error);
    if (result == 0)
        result = write_comparison(replays, summaries, json, &error);
    for (enum side side = BEFORE; side < SIDES; side++) {
        summary_deinit(&summaries[side]);
        recording_close(replays[side].recording);
    }
    if (result == 0)
        return STATUS_OK;
    /* A reader that has had enough, such as head, needs no complaint. */
    return error.code == EPIPE ? STATUS_FAILED : command_fail(STATUS_FAILED, &error);
}
