#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/command.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/measure_flags.h"
#include "cmd/runtime.h"
#include "store/database.h"
#include "store/recorder.h"

enum {
    OPTION_OUTPUT,
    OPTION_FORCE,
};

static const struct option_spec output_specs[] = {
    {OPTION_OUTPUT, 'o', "output", "FILE", "the recording to make"},
    {OPTION_FORCE, 0, "force", NULL, "replace FILE if it exists, once there is something to record"},
    {0},
};

struct record {
    const char *path;
    bool force;
    struct output_file file;
    char location[PATH_MAX]; /* where the kernel had the file when it was published */
    struct writer *writer;
    struct runtime runtime;
    struct recorder *recorder; /* from the first sample on */
    bool has_interval;
    struct session *session;
    bool is_published;
    struct recorder_progress progress;
    struct error failure; /* what stopped the recording; empty if nothing did */
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    (void)error;
    struct record *record = target;
    if (id == OPTION_OUTPUT)
        record->path = value;
    else
        record->force = true;
    return 0;
}

static void on_published(void *context, struct broker_message *reply, const struct error *failure)
{
    struct record *record = context;
    record->is_published = reply != NULL;
    output_file_locate(&record->file, record->location);
    if (reply)
        return;
    record->failure = *failure;
    log_message("%s", failure->text);
    session_fail(record->session);
}

static int take_sample(void *context, const struct sample *sample, struct error *error)
{
    struct record *record = context;
    bool is_baseline = !record->recorder;
    if (is_baseline) {
        record->recorder = recorder_start(record->writer, RECORDER_QUEUE_BYTES, error);
        if (!record->recorder)
            return -1;
        log_message("recording to %s", record->path);
    }
    if (recorder_add(record->recorder, sample, &record->failure) < 0)
        return error_set(error, "stopped recording to %s: %s", record->path, record->failure.text);
    /* Not at the baseline, after which COMMAND may still fail to start. */
    if (is_baseline || record->has_interval)
        return 0;
    runtime_publish(&record->runtime, on_published, record);
    record->has_interval = true;
    return 0;
}

static void stop_recorder(struct record *record)
{
    struct error error;
    if (recorder_stop(record->recorder, &record->progress, &error) < 0 && !record->failure.text[0]) {
        record->failure = error;
        log_message("stopped recording to %s: %s", record->path, error.text);
    }
}

static void finish(struct record *record)
{
    struct error error;
    const char *ending = record->failure.text[0] ? record->failure.text : ABOUT_ENDED_WELL;
    int closed = writer_close(record->writer, ending, &error);
    struct stat status;
    if (fstat(record->file.fd, &status) == 0 && status.st_nlink == 0) {
        error_format(&record->failure, 0, "it was removed or replaced while it was being made");
        log_message("the recording to %s is lost: %s", record->path, record->failure.text);
        return;
    }
    char location[PATH_MAX];
    output_file_locate(&record->file, location);
    bool has_moved = !text_equal(location, record->location);
    if (closed == 0 && !has_moved)
        closed = runtime_output_step(&record->runtime, OUTPUT_REMOVE_SIDE_FILES, &error);
    if (closed < 0)
        log_message("cannot make %s a single file: %s\n  Keep %s" DATABASE_LOG_SUFFIX " with it.",
                    record->path, error.text, record->path);
    uint64_t intervals = MAX(record->progress.samples, 1) - 1;
    char count[TEXT_NUMBER_SIZE], span[TEXT_NUMBER_SIZE];
    log_message("%s%s holds %s interval%s, %s", has_moved ? "the file that was " : "", record->path,
                text_thousands(intervals, count), intervals == 1 ? "" : "s",
                text_duration(record->progress.elapsed_ns, span));
}

static int measure_into(struct record *record, const struct measure_options *measure)
{
    const struct session_options options = {
        .measure = measure,
        .hooks = {.context = record, .sample = take_sample},
        .checks_settings = true,
    };
    int status;
    runtime_plan_output(&record->runtime, &record->file);
    struct session *session = record->session = runtime_start_session(&record->runtime, options, &status);
    if (session)
        session_run(session, &status);
    if (record->recorder)
        stop_recorder(record);
    /* A step that is done already does nothing, so this only waits for the first one's answer. */
    if (record->has_interval)
        runtime_output_step(&record->runtime, OUTPUT_PUBLISH, NULL);
    if (record->is_published)
        finish(record);
    else
        writer_close(record->writer, "", NULL);
    session_destroy(session);
    runtime_deinit(&record->runtime);
    return record->failure.text[0] ? STATUS_FAILED : status;
}

/* A handler, since COMMAND would inherit SIG_IGN. */
static void let_the_write_fail(int signal)
{
    (void)signal;
}

static int create_file(struct record *record, struct error *error)
{
    struct stat old;
    bool exists = lstat(record->path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return error_set(error, "%s is not a regular file, which a recording has to be", record->path);
    if (exists && !record->force)
        return error_set(error, "%s exists: choose another name, or replace it with --force", record->path);
    const struct output_file_options options = {.needs_draft = true,
                                                .must_be_new = !exists,
                                                .is_recording = true,
                                                .side_suffixes = database_side_suffixes};
    return output_file_open(&record->file, record->path, &options, error);
}

static int run(struct record *record, struct measure_options *measure, char **command)
{
    struct error error;
    if (!record->path || !record->path[0] || text_equal(record->path, "-")) {
        error_format(&error, 0, "name the file to record to, with -o FILE; for a stream, use stat --json");
        return command_fail(STATUS_USAGE, &error);
    }
    measure->watch.waits = WAITS_ON;
    if (measure_finish(measure, &measure_usual_defaults, command, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    signal(SIGXFSZ, let_the_write_fail);
    if (create_file(record, &error) < 0)
        return command_fail(STATUS_FAILED, &error);

    struct about about;
    about_this_host(&about);
    output_file_locate(&record->file, record->location);
    record->writer = writer_create(record->location, record->file.fd, &about, &error);
    int status;
    if (record->writer) {
        status = measure_into(record, measure);
    } else {

        error_prepend(&error, "cannot create %s", record->path);
        status = command_fail(STATUS_FAILED, &error);
    }
    output_file_close(&record->file);
    return status;
}

int record_command(int argc, char **argv)
{
    struct record record = {0};
    struct measure_options measure = {0};
    const struct option_group groups[] = {
        {"Output", output_specs, apply_option, &record},
        vm_filter_options(&measure.filter),
        measure_target_options(&measure),
        measure_event_options(&measure),
        measure_host_options(&measure),
        measure_detail_options(&measure),
        measure_interval_options(&measure),
        measure_duration_options(&measure),
    };
    struct options options = {
        .usage = "vmperf record WHERE WHAT [-I MS] [-d DURATION] -o FILE [--force] [-- COMMAND...]",
        .about = "Measures as stat does, and keeps the raw readings in one SQLite file for report and diff.",
        .examples = "  sudo vmperf record -d 1m -o good.vmperf\n"
                    "  sudo vmperf record --vm web1 -n nginx -o load.vmperf -- ./load-test",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = measure_hints,
        .takes_command = true,
    };
    int status;
    if (options_parse(&options, argc, argv, &status))
        status = run(&record, &measure, options.command);
    measure_options_deinit(&measure);
    return status;
}
