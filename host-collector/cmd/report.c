#include <errno.h>

#include "base/clock.h"
#include "base/command.h"
#include "base/options.h"
#include "base/output_file.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "store/excerpt.h"
#include "views/html/page.h"
#include "views/text/output.h"

enum {
    OPTION_VM,
    OPTION_FROM,
    OPTION_TO,
    OPTION_JSON,
    OPTION_CSV,
    OPTION_HTML,
    OPTION_SAVE,
};

static const struct option_spec choice_specs[] = {
    {OPTION_VM, 0, "vm", "VM", "a VM by name, alias or glob, or by id:, uuid: or pid:; repeatable"},
    {OPTION_FROM, 0, "from", "T",
     "start here: 2026-12-25T09:00:00Z, a local 09:00, +30s after\nthe recording's start, or -2h before its "
     "end"},
    {OPTION_TO, 0, "to", "T", "end here"},
    {0},
};

static const struct option_spec output_specs[] = {
    {OPTION_JSON, 0, "json", NULL, "JSON Lines, as from stat: every interval, then the totals"},
    {OPTION_CSV, 0, "csv", NULL, "the same as CSV"},
    {OPTION_HTML, 0, "html", "OUT", "write one self-contained page, with findings and charts, to OUT"},
    {OPTION_SAVE, 0, "save", "OUT", "write the chosen part to OUT, as a new recording"},
    {0},
};

static const struct option_hint hints[] = {
    {"-o", "redirect the output with > FILE, or write a page with --html OUT"},
    {"-i", "give the recording without a flag: vmperf report FILE"},
    {0},
};

struct report_run {
    struct replay replay;
    struct output output;
    const char *html, *save;
    struct episodes *episodes; /* for the page */
    char host[1024], span[256];
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct report_run *report = target;
    if (id == OPTION_FROM || id == OPTION_TO)
        return moment_parse(value, id == OPTION_FROM ? &report->replay.from : &report->replay.to, error);
    if (id == OPTION_VM)
        VEC_PUSH(&report->replay.vms, value);
    else if (id == OPTION_HTML)
        report->html = value;
    else if (id == OPTION_SAVE)
        report->save = value;
    else if (output_choose(&report->output.format, id == OPTION_JSON ? OUTPUT_JSON : OUTPUT_CSV, error) < 0)
        return -1;
    if (!!report->html + !!report->save + (report->output.format != OUTPUT_TEXT) > 1)
        return error_set(error, "choose one of --json, --csv, --html and --save");
    return 0;
}

static int check_usage(const struct report_run *report, struct error *error)
{
    if (replay_check_span(&report->replay, error) < 0)
        return -1;
    if (report->html && text_equal(report->html, "-"))
        return error_set(error, "--html needs the name of a file; for standard output, give /dev/stdout");
    if (report->html && output_file_may_be_recording(report->html))
        return error_set(error, "--html %s would overwrite a recording: give the page's name after --html",
                         report->html);
    return 0;
}

static int take_interval(void *context, const struct snapshot *interval, uint64_t elapsed_ns,
                         struct error *error)
{
    (void)elapsed_ns;
    struct report_run *report = context;
    if (report->html)
        episodes_add(report->episodes, interval);
    return report->output.format == OUTPUT_TEXT ? 0 : output_write(&report->output, interval, error);
}

static int draw_interval(void *page, const struct snapshot *interval, uint64_t elapsed_ns,
                         struct error *error)
{
    (void)error;
    page_add(page, interval, elapsed_ns);
    return 0;
}

static int save_page(const struct report_run *report, const struct page *page, struct error *error)
{
    const char *path = report->replay.path, *slash = strrchr(path, '/');
    char title[256];
    TEXT_CLEAN(title, slash && !report->replay.is_history ? slash + 1 : path);
    struct output_file file;
    if (output_file_open(&file, report->html, NULL, error) < 0)
        return -1;
    if (output_file_stream(&file, error))
        page_write(file.stream, page,
                   &(struct page_heading){title, report->host, report->span, report->replay.caveat});
    int result = file.stream ? output_file_commit(&file, error) : -1;
    output_file_close(&file);
    return result;
}

/* The totals decide what is drawn, so this is the second time through the recording. */
static int write_page(struct report_run *report, const struct snapshot *totals, struct error *error)
{
    struct replay *replay = &report->replay;
    struct page *page =
        page_create((struct scene){totals, report->episodes},
                    (struct page_span){replay->first.wall_ns, replay->first.elapsed_ns,
                                       (size_t)(replay->last.number - replay->first.number), &replay->gaps});
    int result = replay_run(replay, (struct replay_hook){draw_interval, .context = page}, NULL, error);
    if (result == 0)
        result = save_page(report, page, error);
    page_destroy(page);
    return result;
}

static int write_totals(struct report_run *report, const struct snapshot *totals, struct error *error)
{
    if (!totals->vms.count)
        return error_set(error, "%s has no interval of such a VM from %s", report->replay.path, report->span);
    if (report->html)
        return write_page(report, totals, error);
    if (report->output.format == OUTPUT_TEXT)
        fprintf(report->output.file, "Recorded on %s\n%s\n", report->host, report->span);
    char from[CLOCK_TEXT_SIZE], to[CLOCK_TEXT_SIZE];
    VEC_EACH(gap, &report->replay.gaps)
        fprintf(report->output.format == OUTPUT_TEXT ? stdout : stderr, "There is no data from %s to %s.\n",
                clock_format(gap->from_ns, from), clock_format(gap->to_ns, to));
    return output_write(&report->output, totals, error);
}

static int write_report(struct report_run *report, struct error *error)
{
    about_describe_host(&report->replay.about, report->host, sizeof report->host);
    replay_describe_span(&report->replay, report->span, sizeof report->span);

    struct replay_hook hook = {take_interval, .context = report};
    struct snapshot totals = {0};
    int result = replay_run(&report->replay, hook, &totals, error);
    if (result == 0)
        result = write_totals(report, &totals, error);
    snapshot_deinit(&totals);
    return result;
}

static int run(struct report_run *report, const char *path)
{
    struct error error;
    if (check_usage(report, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    if (replay_open(&report->replay, path, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    if (replay_check_vms(&report->replay, &error) < 0)
        return command_fail(error.code ? STATUS_FAILED : STATUS_USAGE, &error);
    if ((report->save ? excerpt_save(&report->replay, report->save, &error) : write_report(report, &error)) ==
        0)
        return STATUS_OK;
    /* A reader that has had enough, such as head, needs no complaint. */
    return error.code == EPIPE ? STATUS_FAILED : command_fail(STATUS_FAILED, &error);
}

int report_command(int argc, char **argv)
{
    struct report_run report = {.output.file = stdout, .episodes = episodes_create()};
    const struct option_group groups[] = {
        {"Which part (default: all of it)", choice_specs, apply_option, &report},
        {"Output (default: the totals, as text)", output_specs, apply_option, &report},
    };
    struct options options = {
        .usage =
            "vmperf report FILE|DIR [--vm VM] [--from T] [--to T] [--json | --csv | --html OUT | --save OUT]",
        .about =
            "Shows a recording, or the history in a folder. It needs no KVM, and does not change the files.",
        .examples = "  vmperf report bad.vmperf --vm web1 --from +10s --to +40s\n"
                    "  vmperf report bad.vmperf --html bad.html\n"
                    "  sudo vmperf report /var/lib/vmperf --from 02:55 --to 03:10 --save night.vmperf",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = hints,
        .least_operands = 1,
        .most_operands = 1,
    };
    int status;
    if (options_parse(&options, argc, argv, &status))
        status = run(&report, options.operands[0]);
    replay_deinit(&report.replay);
    episodes_destroy(report.episodes);
    return status;
}
