/*
 * simulate-recording FILE [NAME=NUMBER...]: records a made-up host as `vmperf record` would, but at full
 * speed.
 *
 * The names are those of struct simulation_options, and
 *   seconds=N  how many intervals to record
 *   live=1     print what `vmperf stat --json` would for the same readings
 *   history=N  keep a history of at most N MB in the folder FILE, as `vmperf serve` would; and with that
 *   days=N     its limit in days
 *   later=N    start so many seconds after the usual time
 *   step=N step_at=N  set the clock by so many seconds, at that interval
 */
#include <stdio.h>

#include "analysis/merge/merge.h"
#include "base/command.h"
#include "base/output_file.h"
#include "store/database.h"
#include "store/history_writer.h"
#include "store/recorder.h"
#include "tools/simulation.h"
#include "views/text/output.h"

struct settings {
    struct simulation_options host;
    double seconds, live, history, days, later, step, step_at;
};

#define OF_HOST(name) {#name "=", &settings->host.name}

static bool parse_setting(struct settings *settings, const char *argument)
{
    const struct {
        const char *prefix;
        double *value;
    } known[] = {
        {"seconds=", &settings->seconds},
        {"live=", &settings->live},
        {"history=", &settings->history},
        {"days=", &settings->days},
        {"later=", &settings->later},
        {"step=", &settings->step},
        {"step_at=", &settings->step_at},
        OF_HOST(spike_seconds),
        OF_HOST(as_served),
        OF_HOST(flood),
        OF_HOST(tick_seconds),
        OF_HOST(vms),
        OF_HOST(targets),
        OF_HOST(seed),
        OF_HOST(noise),
        OF_HOST(stickiness),
        OF_HOST(work),
        OF_HOST(ipc),
        OF_HOST(steal),
        OF_HOST(cpuid),
        OF_HOST(queued),
        OF_HOST(neighbour),
        OF_HOST(spike_at),
        OF_HOST(gap_from),
        OF_HOST(gap_to),
        OF_HOST(no_host),
        OF_HOST(no_vpmu),
        OF_HOST(multiplexed),
        OF_HOST(hostile),
    };
    for (size_t i = 0; i < ARRAY_COUNT(known); i++) {
        const char *number = text_after(argument, known[i].prefix);
        if (number) {
            *known[i].value = strtod(number, NULL);
            return true;
        }
    }
    return false;
}

static int simulate(const struct settings *settings, struct recorder *recorder, struct error *error)
{
    struct simulation simulation;
    simulation_init(&simulation, settings->host);
    struct merge *merge = merge_create(true);
    struct output output = {.file = stdout, .format = OUTPUT_JSON};
    int result = 0;
    for (size_t tick = 0; tick <= (size_t)settings->seconds && result == 0; tick++) {
        const struct sample *sample = simulation_next(&simulation);
        result = recorder_add(recorder, sample, error);
        if (result == 0 && settings->live)
            result = output_write(&output, merge_add(merge, sample), error);
    }
    struct snapshot totals = {0};
    merge_totals(merge, &totals);
    if (result == 0)
        result = output_write(&output, &totals, error);
    snapshot_deinit(&totals);
    merge_destroy(merge);
    simulation_deinit(&simulation);
    return result;
}

static int record(const struct settings *settings, struct output_file *file, struct error *error)
{
    static const struct about about = {"0.1.0", "simulated", "6.1.0", "x86_64", "no real CPU", "64", ""};
    char path[PATH_MAX];
    output_file_locate(file, path);
    struct writer *writer = writer_create(path, file->fd, &about, error);
    if (!writer)
        return -1;
    /* No bound on the queue, which this fills much faster than any host does. */
    struct recorder *recorder = recorder_start(writer, SIZE_MAX, error);
    int result = recorder ? simulate(settings, recorder, error) : -1;
    struct recorder_progress progress;
    if (recorder && recorder_stop(recorder, &progress, error) < 0)
        result = -1;
    if (writer_close(writer, ABOUT_ENDED_WELL, error) < 0 ||
        output_file_step(file, OUTPUT_PUBLISH, error) < 0 ||
        output_file_step(file, OUTPUT_REMOVE_SIDE_FILES, error) < 0)
        return -1;
    return result;
}

static int add_file(void *folder, uint64_t start_ns, int fds[HISTORY_FDS], struct error *error)
{
    return history_folder_add(folder, start_ns, fds, error);
}

static int tidy(void *folder, bool is_writing, struct error *error)
{
    return history_folder_tidy(folder, is_writing, error);
}

static void say(void *folder, const char *text)
{
    (void)folder;
    puts(text);
}

static int keep_history(const struct settings *settings, char *path, struct error *error)
{
    struct history_folder folder = {path, (uint64_t)settings->days * 86400 * NS_PER_SECOND,
                                    .most_bytes = (uint64_t)settings->history << 20};
    const struct history_writer_options options = {
        &folder, add_file, tidy, say, history_folder_file_bytes(&folder), true};
    struct history_writer *history =
        history_folder_open(&folder, error) < 0 ? NULL : history_writer_start(&options, error);
    if (!history)
        return -1;
    struct simulation simulation;
    simulation_init(&simulation, settings->host);
    struct merge *merge = merge_create(false);
    size_t ticks = (size_t)(settings->seconds / settings->host.tick_seconds);
    for (size_t tick = 0; tick <= ticks; tick++) {
        struct sample sample = *simulation_next(&simulation);
        double shift = settings->later + ((double)tick >= settings->step_at ? settings->step : 0);
        sample.wall_ns += (uint64_t)(int64_t)shift * NS_PER_SECOND;
        history_writer_add(history, &sample, merge_add(merge, &sample), tick == ticks);
    }
    history_writer_stop(history);
    merge_destroy(merge);
    simulation_deinit(&simulation);
    return 0;
}

int main(int argc, char **argv)
{
    struct settings settings = {.host = simulation_defaults, .seconds = 20, .days = 7};
    bool understood = argc > 1;
    for (int i = 2; i < argc; i++)
        understood &= parse_setting(&settings, argv[i]);
    if (!understood) {
        fputs("usage: simulate-recording FILE [NAME=NUMBER...]\n", stderr);
        return STATUS_USAGE;
    }
    struct error error;
    if (settings.history)
        return keep_history(&settings, argv[1], &error) < 0 ? command_fail(STATUS_FAILED, &error) : STATUS_OK;
    struct output_file file;
    int result = output_file_open(
        &file, argv[1],
        &(struct output_file_options){.must_be_new = true, .side_suffixes = database_side_suffixes}, &error);
    if (result == 0)
        result = record(&settings, &file, &error);
    output_file_close(&file);
    return result < 0 ? command_fail(STATUS_FAILED, &error) : STATUS_OK;
}
