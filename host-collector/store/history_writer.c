#include "store/history_writer.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "store/descriptor_paths.h"
#include "store/history_choice.h"
#include "store/recorder.h"

#define TIDY_PERIOD_NS (60 * NS_PER_SECOND)
#define RETRY_PERIOD_NS (15 * NS_PER_SECOND)
/* The wall clock has been set if it has moved by this much against the monotonic one. */
#define CLOCK_STEP_NS NS_PER_SECOND
/* So that the sample that ends a file is still within its length. */
#define LAST_INTERVAL_NS (10 * NS_PER_SECOND)

enum {
    QUEUE_BYTES = 16 << 20
};

struct history_writer {
    struct history_writer_options options;
    struct about about;

    /* The caller's thread uses these. */
    struct history_choice choice;
    struct recorder *recorder;
    bool has_file;
    uint64_t start_ns, start_wall_ns; /* of that file */
    uint64_t retry_ns;
    struct error said; /* the last failure, until a sample has been written again */

    /* The recorder's thread uses these. */
    struct writer *writer; /* or NULL */
    int fds[HISTORY_FDS];
    uint64_t tidied_ns;

    pthread_mutex_t lock; /* over these, which the caller's thread takes and clears */
    struct file_news {
        struct error failure;
        bool has_written, is_full;
    } news;
};

static void close_file(struct history_writer *history, const char *ending)
{
    if (history->writer)
        writer_close(history->writer, ending, NULL);
    history->writer = NULL;
    for (size_t i = 0; i < HISTORY_FDS; i++) {
        if (history->fds[i] >= 0)
            close(history->fds[i]);
        history->fds[i] = -1;
    }
}

static int open_file(struct history_writer *history, uint64_t wall_ns, struct error *error)
{
    int fds[HISTORY_FDS];
    char path[DESCRIPTOR_PATH_SIZE];
    close_file(history, ABOUT_ENDED_WELL);
    if (history->options.add_file(history->options.context, wall_ns, fds, error) < 0)
        return -1;
    memcpy(history->fds, fds, sizeof fds);
    history->tidied_ns = 0;
    history->writer = writer_create(descriptor_path_make(fds, path), fds[0], &history->about, error);
    return history->writer ? 0 : -1;
}

static int write_sample(struct history_writer *history, const struct encoded_sample *sample,
                        struct error *error)
{
    if (sample->is_first && open_file(history, sample->wall_ns, error) < 0)
        return -1;
    if (sample->elapsed_ns >= history->tidied_ns + TIDY_PERIOD_NS) {
        history->tidied_ns = sample->elapsed_ns;
        if (history->options.tidy(history->options.context, true, error) < 0)
            return -1;
    }
    return writer_add(history->writer, sample, 1, error);
}

/* It never fails, so that the recorder goes on. After a failure, the rest of that file's samples are dropped.
 */
static int write_samples(void *context, const struct encoded_sample *samples, size_t count,
                         struct error *error)
{
    struct history_writer *history = context;
    for (const struct encoded_sample *sample = samples; sample < samples + count; sample++) {
        if (!history->writer && !sample->is_first)
            continue;
        struct stat status;
        bool is_written = write_sample(history, sample, error) == 0;
        bool is_full = is_written && fstat(history->fds[0], &status) == 0 &&
                       (uint64_t)status.st_size >= history->options.file_bytes;
        if (!is_written)
            close_file(history, error->text);
        pthread_mutex_lock(&history->lock);
        history->news.has_written = is_written;
        history->news.is_full = is_full;
        if (!is_written)
            history->news.failure = *error;
        pthread_mutex_unlock(&history->lock);
    }
    return 0;
}

struct history_writer *history_writer_start(const struct history_writer_options *options, struct error *error)
{
    struct history_writer *history = NEW(struct history_writer);
    history->options = *options;
    memset(history->fds, -1, sizeof history->fds);
    pthread_mutex_init(&history->lock, NULL);
    about_this_host(&history->about);
    history->recorder =
        recorder_start_into((struct recorder_sink){write_samples, history}, QUEUE_BYTES, error);
    if (history->recorder)
        return history;
    free(history);
    return NULL;
}

static void pause_for(struct history_writer *history, const struct error *failure, uint64_t now_ns)
{
    char text[sizeof failure->text + 64];
    TEXT_FORMAT(text, "the history has a gap from here on: %s", failure->text);
    if (!history->said.text[0])
        history->options.say(history->options.context, text);
    history->said = *failure;
    history->has_file = false;
    history->retry_ns = now_ns + RETRY_PERIOD_NS;
}

/* Returns whether the file is full. */
static bool take_news(struct history_writer *history, uint64_t now_ns)
{
    pthread_mutex_lock(&history->lock);
    struct file_news news = history->news;
    history->news = (struct file_news){0};
    pthread_mutex_unlock(&history->lock);
    if (news.failure.text[0]) {
        pause_for(history, &news.failure, now_ns);
    } else if (news.has_written && history->has_file && history->said.text[0]) {
        history->said.text[0] = '\0';
        history->options.say(history->options.context, "the history goes on");
    }
    return news.is_full;
}

static void add_to_file(struct history_writer *history, struct sample sample)
{
    struct error error;
    uint64_t now_ns = sample.elapsed_ns;
    sample.elapsed_ns -= history->start_ns;
    if (recorder_add(history->recorder, &sample, &error) < 0)
        pause_for(history, &error, now_ns);
}

static void keep(void *context, const struct sample *sample, bool is_last)
{
    struct history_writer *history = context;
    bool must_end = take_news(history, sample->elapsed_ns);
    if (history->has_file) {
        struct sample last = *sample;
        uint64_t length_ns = sample->elapsed_ns - history->start_ns,
                 due_ns = history->start_wall_ns + length_ns;
        bool has_stepped = MAX(due_ns, sample->wall_ns) - MIN(due_ns, sample->wall_ns) > CLOCK_STEP_NS;
        last.wall_ns = has_stepped ? due_ns : sample->wall_ns;
        add_to_file(history, last);
        history->has_file &= !must_end && !has_stepped && length_ns < HISTORY_FILE_NS - LAST_INTERVAL_NS;
    }
    if (!history->has_file && !is_last && sample->elapsed_ns >= history->retry_ns) {
        history->has_file = true;
        history->start_ns = sample->elapsed_ns;
        history->start_wall_ns = sample->wall_ns;
        recorder_begin_anew(history->recorder);
        add_to_file(history, *sample);
    }
    if (history->options.waits)
        recorder_drain(history->recorder);
}

void history_writer_add(struct history_writer *history, const struct sample *sample,
                        const struct snapshot *interval, bool is_last)
{
    history_choose(&history->choice, sample, interval, is_last, keep, history);
}

void history_writer_stop(struct history_writer *history)
{
    if (!history)
        return;
    recorder_stop(history->recorder, &(struct recorder_progress){0}, NULL);
    take_news(history, 0);
    close_file(history, ABOUT_ENDED_WELL);
    history->options.tidy(history->options.context, false, NULL);
    history_choice_deinit(&history->choice);
    pthread_mutex_destroy(&history->lock);
    free(history);
}
