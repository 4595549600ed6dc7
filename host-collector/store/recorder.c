#include "store/recorder.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "base/clock.h"
#include "store/sample_sections.h"

/* The least time between commits, each of which syncs the disk. */
#define COMMIT_PAUSE_NS (250 * NS_PER_MS)
/* The most of a backlog in one commit, which bounds the log and what a full disk takes with it. */
#define COMMIT_BYTES (1U << 20)

typedef VEC(struct encoded_sample) encoded_sample_vec;

struct recorder {
    struct sample_codec *encoder; /* the caller's thread uses it */
    bool has_begun;               /* likewise */
    struct recorder_sink sink;
    size_t queue_bytes;
    pthread_t thread;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t changed;
    encoded_sample_vec queue;
    size_t held_bytes; /* in the queue, and being written */
    bool stopping, draining, failed;
    struct error error;
    struct recorder_progress progress;
};

static size_t cost_of(const struct encoded_sample *sample)
{
    return sizeof *sample + sample->bytes.capacity + sample->sections.capacity;
}

static void release_sample(struct encoded_sample *sample)
{
    VEC_FREE(&sample->bytes);
    VEC_FREE(&sample->sections);
}

static void release_samples(encoded_sample_vec *samples)
{
    VEC_EACH(sample, samples)
        release_sample(sample);
    VEC_FREE(samples);
}

/* Waits for samples and for the pause to end, and takes them all. There are none only when it is to stop. */
static encoded_sample_vec take_queue(struct recorder *recorder, uint64_t not_before_ns)
{
    struct timespec not_before = {(time_t)(not_before_ns / NS_PER_SECOND),
                                  (long)(not_before_ns % NS_PER_SECOND)};
    pthread_mutex_lock(&recorder->lock);
    while (!recorder->stopping && !recorder->draining && clock_monotonic_ns() < not_before_ns)
        pthread_cond_timedwait(&recorder->changed, &recorder->lock, &not_before);
    while (!recorder->stopping && !recorder->queue.count)
        pthread_cond_wait(&recorder->changed, &recorder->lock);
    encoded_sample_vec taken = recorder->queue;
    recorder->queue = (encoded_sample_vec){0};
    pthread_mutex_unlock(&recorder->lock);
    return taken;
}

/* Commits samples from `*next` on, and moves that past them. */
static bool commit_some(struct recorder *recorder, const encoded_sample_vec *samples, size_t *next)
{
    size_t first = *next, bytes = 0;
    while (*next < samples->count && bytes < COMMIT_BYTES)
        bytes += cost_of(&samples->items[(*next)++]);
    struct error error;
    bool written =
        recorder->sink.add(recorder->sink.context, &samples->items[first], *next - first, &error) == 0;

    pthread_mutex_lock(&recorder->lock);
    recorder->held_bytes -= bytes;
    if (written) {
        recorder->progress.samples += *next - first;
        recorder->progress.elapsed_ns = samples->items[*next - 1].elapsed_ns;
    } else {
        recorder->failed = true;
        recorder->error = error;
    }
    pthread_cond_broadcast(&recorder->changed);
    pthread_mutex_unlock(&recorder->lock);
    return written;
}

static void *write_samples(void *argument)
{
    struct recorder *recorder = argument;
    uint64_t not_before_ns = 0;
    for (bool going = true; going;) {
        encoded_sample_vec samples = take_queue(recorder, not_before_ns);
        not_before_ns = clock_monotonic_ns() + COMMIT_PAUSE_NS;
        going = samples.count > 0;
        for (size_t next = 0; going && next < samples.count;)
            going = commit_some(recorder, &samples, &next);
        release_samples(&samples);
    }
    return NULL;
}

static void release(struct recorder *recorder)
{
    release_samples(&recorder->queue);
    sample_codec_destroy(recorder->encoder);
    pthread_cond_destroy(&recorder->changed);
    pthread_mutex_destroy(&recorder->lock);
    free(recorder);
}

struct recorder *recorder_start_into(struct recorder_sink sink, size_t queue_bytes, struct error *error)
{
    struct recorder *recorder = NEW(struct recorder);
    recorder->encoder = sample_codec_create();
    recorder->sink = sink;
    recorder->queue_bytes = queue_bytes;
    pthread_mutex_init(&recorder->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&recorder->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    /* Signals are the loop's business. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&recorder->thread, NULL, write_samples, recorder);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!code)
        return recorder;
    error_format(error, code, "cannot start a thread");
    release(recorder);
    return NULL;
}

static int add_to_writer(void *writer, const struct encoded_sample *samples, size_t count,
                         struct error *error)
{
    return writer_add(writer, samples, count, error);
}

struct recorder *recorder_start(struct writer *writer, size_t queue_bytes, struct error *error)
{
    return recorder_start_into((struct recorder_sink){add_to_writer, writer}, queue_bytes, error);
}

void recorder_begin_anew(struct recorder *recorder)
{
    sample_codec_destroy(recorder->encoder);
    recorder->encoder = sample_codec_create();
    recorder->has_begun = false;
}

void recorder_drain(struct recorder *recorder)
{
    pthread_mutex_lock(&recorder->lock);
    recorder->draining = true;
    pthread_cond_broadcast(&recorder->changed);
    while (recorder->held_bytes && !recorder->failed)
        pthread_cond_wait(&recorder->changed, &recorder->lock);
    recorder->draining = false;
    pthread_mutex_unlock(&recorder->lock);
}

static int enqueue(struct recorder *recorder, const struct encoded_sample *sample, struct error *error)
{
    if (recorder->failed) {
        if (error)
            *error = recorder->error;
        return -1;
    }
    if (recorder->held_bytes > recorder->queue_bytes)
        return error_set(error, "the disk does not keep up: %zu kB of readings are waiting for it",
                         recorder->held_bytes / 1000);
    VEC_PUSH(&recorder->queue, *sample);
    recorder->held_bytes += cost_of(sample);
    pthread_cond_signal(&recorder->changed);
    return 0;
}

int recorder_add(struct recorder *recorder, const struct sample *sample, struct error *error)
{
    struct encoded_sample encoded = {
        .is_first = !recorder->has_begun, .wall_ns = sample->wall_ns, .elapsed_ns = sample->elapsed_ns};
    recorder->has_begun = true;
    int result = sample_codec_encode(recorder->encoder, sample, &encoded.bytes, &encoded.is_key, error);
    if (result == 0)
        result = sample_sections_encode(recorder->encoder, sample, &encoded.sections, error);
    if (result == 0) {
        pthread_mutex_lock(&recorder->lock);
        result = enqueue(recorder, &encoded, error);
        pthread_mutex_unlock(&recorder->lock);
    }
    if (result < 0)
        release_sample(&encoded);
    return result;
}

int recorder_stop(struct recorder *recorder, struct recorder_progress *progress, struct error *error)
{
    pthread_mutex_lock(&recorder->lock);
    recorder->stopping = true;
    pthread_cond_signal(&recorder->changed);
    pthread_mutex_unlock(&recorder->lock);
    pthread_join(recorder->thread, NULL);

    bool failed = recorder->failed;
    if (failed && error)
        *error = recorder->error;
    *progress = recorder->progress;
    release(recorder);
    return failed ? -1 : 0;
}
