#include "store/excerpt.h"

#include "base/output_file.h"
#include "store/database.h"
#include "store/recorder.h"

enum {
    SAMPLES_PER_COMMIT = 64
};

struct excerpt {
    struct recorder *recorder;
    uint64_t start_ns, samples;
};

static int add_sample(void *context, const struct sample *sample, struct error *error)
{
    struct excerpt *excerpt = context;
    struct sample copy = *sample;
    copy.elapsed_ns -= excerpt->start_ns;
    if (++excerpt->samples % SAMPLES_PER_COMMIT == 0)
        recorder_drain(excerpt->recorder);
    return recorder_add(excerpt->recorder, &copy, error);
}

static int write_samples(struct replay *replay, struct writer *writer, struct error *error)
{
    struct excerpt excerpt = {recorder_start(writer, SIZE_MAX, error), .start_ns = replay->first.elapsed_ns};
    if (!excerpt.recorder)
        return -1;
    int result =
        replay_run(replay, (struct replay_hook){.context = &excerpt, .sample = add_sample}, NULL, error);
    return recorder_stop(excerpt.recorder, &(struct recorder_progress){0}, error) < 0 ? -1 : result;
}

int excerpt_save(struct replay *replay, const char *path, struct error *error)
{
    const struct output_file_options options = {.needs_draft = true,
                                                .must_be_new = true,
                                                .is_recording = true,
                                                .side_suffixes = database_side_suffixes};
    struct output_file file;
    if (output_file_open(&file, path, &options, error) < 0)
        return -1;
    char location[PATH_MAX];
    output_file_locate(&file, location);
    struct about about = replay->about;
    about.ending[0] = '\0';
    struct writer *writer = writer_create(location, file.fd, &about, error);
    int result = writer ? write_samples(replay, writer, error) : -1;
    if (writer && writer_close(writer, ABOUT_ENDED_WELL, result < 0 ? NULL : error) < 0)
        result = -1;
    if (result == 0 && (output_file_step(&file, OUTPUT_PUBLISH, error) < 0 ||
                        output_file_step(&file, OUTPUT_REMOVE_SIDE_FILES, error) < 0))
        result = -1;
    output_file_close(&file);
    return result;
}
