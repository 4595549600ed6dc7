/*
 * replay-recording FILE COPY: passes a recording's raw readings to the code behind `vmperf record` and
 * `vmperf serve`, as if they had just been measured.
 *
 * COPY, which must not exist, becomes a new recording. Standard output gets the text of /metrics after each
 * interval, each followed by an empty line.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "analysis/merge/merge.h"
#include "base/command.h"
#include "base/scope.h"
#include "base/text.h"
#include "store/recorder.h"
#include "store/recording.h"
#include "views/prometheus/exposition.h"

static void count_tick(void *count, const struct recording_tick *tick)
{
    *(int64_t *)count = tick->number;
}

static const struct watch *same_watch_for_all(void *watch, const struct vm_identity *vm)
{
    (void)vm;
    return watch;
}

/* A recording does not hold its flags, so the targets and events are taken from a guest's first reading. */
static void learn_watch(struct watch *watch, const struct sample *sample)
{
    VEC_EACH(vm, &sample->vms) {
        if (!vm->guest || watch->events.count)
            continue;
        VEC_EACH(event, &vm->guest->events)
            VEC_PUSH(&watch->events, *event);
        VEC_EACH(target, &vm->guest->targets) {
            if (target->kind == TARGET_TOP) /* `serve` refuses --top */
                continue;
            struct selector *selector = VEC_ADD(&watch->selectors);
            selector->kind = target->kind;
            TEXT_COPY(selector->name, target->name);
        }
    }
}

static void print_metrics(const struct metrics *metrics)
{
    static const struct health health = {.interval_ns = 1000000000, .has_config = true};
    struct exposition exposition = {.metrics = metrics, .health = &health};
    char text[4096];
    for (size_t size; (size = exposition_read(&exposition, text, sizeof text));)
        fwrite(text, 1, size, stdout);
    putchar('\n');
    exposition_deinit(&exposition);
}

static int replay(struct recording *recording, struct recorder *recorder, struct error *error)
{
    int64_t samples = 0;
    int result = recording_each_tick(recording, count_tick, &samples, error);
    struct watch watch = {0};
    struct metrics metrics = {.watch_for = same_watch_for_all, .context = &watch};
    struct merge *merge = merge_create(false);
    for (int64_t number = 1; number <= samples && result == 0; number++) {
        const struct sample *sample = recording_read(recording, number, error);
        result = sample ? recorder_add(recorder, sample, error) : -1;
        if (result < 0)
            break;
        const struct snapshot *interval = merge_add(merge, sample);
        learn_watch(&watch, sample);
        metrics_rewatch(&metrics);
        metrics_take_sample(&metrics, sample);
        if (number > 1) {
            metrics_take_interval(&metrics, interval);
            print_metrics(&metrics);
        }
    }
    merge_destroy(merge);
    metrics_deinit(&metrics);
    watch_deinit(&watch);
    return result;
}

static int replay_into(struct recording *recording, const char *path, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_errno(error, errno, "cannot create %s", path);
    struct writer *writer = writer_create(path, fd, &recording_facts(recording)->about, error);
    if (!writer)
        return -1;
    struct recorder *recorder = recorder_start(writer, SIZE_MAX, error);
    int result = recorder ? replay(recording, recorder, error) : -1;
    struct recorder_progress progress;
    if (recorder && recorder_stop(recorder, &progress, error) < 0)
        result = -1;
    return writer_close(writer, ABOUT_ENDED_WELL, error) < 0 ? -1 : result;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: replay-recording FILE COPY\n", stderr);
        return STATUS_USAGE;
    }
    struct error error;
    struct recording *recording = recording_open(argv[1], &error);
    int result = recording ? replay_into(recording, argv[2], &error) : -1;
    recording_close(recording);
    return result < 0 ? command_fail(STATUS_FAILED, &error) : STATUS_OK;
}
