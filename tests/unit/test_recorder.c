#include "support/unit.h"

#include <errno.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/output_file.h"
#include "store/database.h"
#include "store/recorder.h"
#include "store/recording.h"
#include "store/sample_sections.h"
#include "tools/simulation.h"

/* SQLite writes through `write_to_disk`, which waits while `disk_lock` is held. */
static pthread_mutex_t disk_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_long writes_until_full = -1;

static ssize_t write_to_disk(int fd, const void *data, size_t size, off_t offset)
{
    pthread_mutex_lock(&disk_lock);
    pthread_mutex_unlock(&disk_lock);
    if (writes_until_full == 0) {
        errno = ENOSPC;
        return -1;
    }
    writes_until_full -= writes_until_full > 0;
    return pwrite(fd, data, size, offset);
}

struct rig {
    char folder[64], path[80];
    struct output_file file;
    struct writer *writer;
    struct simulation simulation;
};

static void rig_init(struct rig *rig)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    const char *call = vfs->xGetSystemCall(vfs, "pwrite64") ? "pwrite64" : "pwrite";
    assert_non_null(vfs->xGetSystemCall(vfs, call));
    vfs->xSetSystemCall(vfs, call, (sqlite3_syscall_ptr)write_to_disk);
    writes_until_full = -1;

    TEXT_COPY(rig->folder, "/tmp/vmperf-test-XXXXXX");
    assert_non_null(mkdtemp(rig->folder));
    TEXT_FORMAT(rig->path, "%s/run", rig->folder);
    assert_int_equal(output_file_open(&rig->file, rig->path,
                                      &(struct output_file_options){.must_be_new = true,
                                                                    .side_suffixes = database_side_suffixes},
                                      NULL),
                     0);
    rig->writer = writer_create(rig->path, rig->file.fd, &(struct about){0}, NULL);
    assert_non_null(rig->writer);
    simulation_init(&rig->simulation, simulation_defaults);
}

static void note_tick(void *count, const struct recording_tick *tick)
{
    *(int64_t *)count = tick->number;
}

/* Returns how many samples the file has, after reading each. */
static int64_t rig_finish(struct rig *rig)
{
    writer_close(rig->writer, "", NULL);
    struct error error;
    struct recording *recording = recording_open(rig->path, &error);
    if (!recording)
        fail_msg("%s", error.text);
    int64_t count = 0;
    assert_int_equal(recording_each_tick(recording, note_tick, &count, NULL), 0);
    for (int64_t number = 1; number <= count; number++)
        assert_non_null(recording_read(recording, number, NULL));
    recording_close(recording);
    output_file_close(&rig->file);
    assert_int_equal(rmdir(rig->folder), 0);
    simulation_deinit(&rig->simulation);
    return count;
}

static void a_stalled_disk_delays_no_sample_and_fills_no_more_than_the_queue(void **state)
{
    (void)state;
    struct rig rig;
    rig_init(&rig);
    pthread_mutex_lock(&disk_lock);
    struct recorder *recorder = recorder_start(rig.writer, 200000, NULL);
    struct error error;
    int64_t accepted = 0;
    while (accepted < 1000 && recorder_add(recorder, simulation_next(&rig.simulation), &error) == 0)
        accepted++;
    pthread_mutex_unlock(&disk_lock);
    assert_in_range(accepted, 50, 200);
    assert_non_null(strstr(error.text, "the disk does not keep up"));

    struct recorder_progress progress;
    assert_int_equal(recorder_stop(recorder, &progress, NULL), 0);
    assert_int_equal(progress.samples, accepted);
    assert_int_equal(rig_finish(&rig), accepted);
}

/* As on a copy-on-write file system, where room that was reserved is no promise. */
static void whichever_write_fails_what_was_committed_stays_readable(void **state)
{
    (void)state;
    size_t failures = 0;
    for (long writes = 0; writes < 60; writes += 3) {
        struct rig rig;
        rig_init(&rig);
        writes_until_full = writes;
        int64_t committed = 0;
        struct error error;
        struct sample_codec *encoder = sample_codec_create();
        struct encoded_sample encoded = {0};
        for (int result = 0; result == 0; committed += result == 0) {
            const struct sample *sample = simulation_next(&rig.simulation);
            sample_codec_encode(encoder, sample, &encoded.bytes, &encoded.is_key, NULL);
            sample_sections_encode(encoder, sample, &encoded.sections, NULL);
            result = writer_add(rig.writer, &encoded, 1, &error);
        }
        failures += error.code == ENOSPC;
        VEC_FREE(&encoded.bytes);
        VEC_FREE(&encoded.sections);
        sample_codec_destroy(encoder);
        assert_in_range(rig_finish(&rig), committed, committed + 1);
    }
    assert_int_equal(failures, 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stalled_disk_delays_no_sample_and_fills_no_more_than_the_queue),
        cmocka_unit_test(whichever_write_fails_what_was_committed_stays_readable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
