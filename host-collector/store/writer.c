#include "store/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <zlib.h>

#include "base/text.h"
#include "store/interval_rows.h"
#include "store/sample_sections.h"
#include "store/schema.h"

enum {
    PAGE_SIZE_BYTES = 4096, /* with larger pages, the rows of `sample` leave much of their last one empty */
    /* How long writer_close waits for readers to let go. */
    READERS_WAIT_MS = 3000,
    READERS_POLL_MS = 50,
};

struct writer {
    sqlite3 *database;
    int fd;
    struct about about;
    sqlite3_stmt *insert;
    struct sample_codec *decoder;
    struct interval_rows *rows;
    z_stream deflater;
    byte_vec deflated;
    int64_t last_id;
    off_t reserved;
};

static void release_statements(struct writer *writer)
{
    interval_rows_destroy(writer->rows);
    sqlite3_finalize(writer->insert);
    writer->rows = NULL;
    writer->insert = NULL;
}

static void release(struct writer *writer)
{
    release_statements(writer);
    sqlite3_close(writer->database);
    sample_codec_destroy(writer->decoder);
    deflateEnd(&writer->deflater);
    VEC_FREE(&writer->deflated);
    free(writer);
}

/*
 * A write-ahead log, because it stays open: a rollback journal is made anew for each commit, in a folder that
 * the process may not write to by then. The schema goes in before, so the file alone is always a recording.
 */
static int lay_out(struct writer *writer, struct error *error)
{
    char settings[256];
    TEXT_FORMAT(settings,
                "PRAGMA page_size = %d; PRAGMA journal_mode = MEMORY; PRAGMA temp_store = MEMORY;"
                "PRAGMA synchronous = NORMAL; BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d",
                PAGE_SIZE_BYTES, DATABASE_APPLICATION_ID, DATABASE_FORMAT);
    sqlite3 *database = writer->database;
    if (database_execute(database, settings, error) < 0 || schema_create(database, error) < 0 ||
        about_write(&writer->about, database, error) < 0)
        return -1;
    /* Their names may be another recording's by the end, so SQLite must not remove the side files. */
    sqlite3_file_control(database, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){1});
    /* The query opens the side files. */
    return database_execute(database, "COMMIT; PRAGMA journal_mode = WAL; SELECT count(*) FROM sample",
                            error);
}

struct writer *writer_create(const char *path, int fd, const struct about *about, struct error *error)
{
    struct writer *writer = NEW(struct writer);
    writer->fd = fd;
    writer->about = *about;
    writer->decoder = sample_codec_create();
    /* Counts do not repeat, so looking for matches gains nothing. */
    if (deflateInit2(&writer->deflater, 1, Z_DEFLATED, MAX_WBITS, MAX_MEM_LEVEL, Z_HUFFMAN_ONLY) != Z_OK)
        error_format(error, ENOMEM, "cannot start zlib");
    else
        writer->database = database_open(path, "", SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOFOLLOW, error);
    if (writer->database && lay_out(writer, error) == 0)
        writer->insert =
            database_prepare(writer->database, "INSERT INTO sample VALUES (?, ?, ?, ?, ?, ?, ?, ?)", error);
    if (writer->insert)
        writer->rows = interval_rows_create(writer->database, error);
    if (writer->rows)
        return writer;
    release(writer);
    return NULL;
}

/* Binds the size of the bytes to a parameter, and their compressed form to the next. */
static int bind_deflated(struct writer *writer, int parameter, const byte_vec *bytes, struct error *error)
{
    z_stream *stream = &writer->deflater;
    if (bytes->count > DATABASE_READINGS_MAX)
        return error_set(error, "a sample of %zu bytes is too large to store", bytes->count);
    deflateReset(stream);
    VEC_RESERVE(&writer->deflated, deflateBound(stream, bytes->count));
    stream->next_in = bytes->items;
    stream->avail_in = (uInt)bytes->count;
    stream->next_out = writer->deflated.items;
    stream->avail_out = (uInt)writer->deflated.capacity;
    if (deflate(stream, Z_FINISH) != Z_STREAM_END)
        return error_set(error, "cannot compress a sample");
    sqlite3_bind_int64(writer->insert, parameter, (int64_t)bytes->count);
    sqlite3_bind_blob64(writer->insert, parameter + 1, writer->deflated.items, stream->total_out,
                        SQLITE_TRANSIENT);
    return 0;
}

static int insert_sample(struct writer *writer, const struct encoded_sample *encoded, struct error *error)
{
    const struct sample *sample = sample_codec_decode(writer->decoder, encoded->bytes.items,
                                                      encoded->bytes.count, encoded->is_key, error);
    if (sample)
        sample =
            sample_sections_decode(writer->decoder, encoded->sections.items, encoded->sections.count, error);
    if (!sample || bind_deflated(writer, 5, &encoded->bytes, error) < 0 ||
        bind_deflated(writer, 7, &encoded->sections, error) < 0)
        return -1;
    sqlite3_bind_int64(writer->insert, 1, ++writer->last_id);
    sqlite3_bind_int64(writer->insert, 2, (int64_t)sample->wall_ns);
    sqlite3_bind_int64(writer->insert, 3, (int64_t)sample->elapsed_ns);
    sqlite3_bind_int(writer->insert, 4, encoded->is_key);
    if (database_run(writer->insert, error) < 0)
        return -1;
    return interval_rows_add(writer->rows, writer->last_id, sample, error);
}

/*
 * Claims the room that the open transaction will take in the file itself. A full disk then fails the commit,
 * and not the move from the log into the file, which would leave the file useless without its log.
 */
static int reserve_room(struct writer *writer, struct error *error)
{
    int64_t pages;
    if (database_query_number(writer->database, "PRAGMA page_count", &pages, error) < 0)
        return -1;
    off_t size = pages * PAGE_SIZE_BYTES;
    if (size <= writer->reserved)
        return 0;
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)size > limit.rlim_cur)
        return error_errno(error, EFBIG, "the limit on file sizes is reached");
    if (fallocate(writer->fd, FALLOC_FL_KEEP_SIZE, writer->reserved, size - writer->reserved) < 0 &&
        (errno == ENOSPC || errno == EDQUOT))
        return error_errno(error, errno, "the disk is full");
    writer->reserved = size;
    return 0;
}

int writer_add(struct writer *writer, const struct encoded_sample *samples, size_t count, struct error *error)
{
    int result = database_execute(writer->database, "BEGIN", error);
    for (size_t i = 0; i < count && result == 0; i++)
        result = insert_sample(writer, &samples[i], error);
    if (result < 0 || reserve_room(writer, error) < 0 ||
        database_execute(writer->database, "COMMIT", error) < 0) {
        database_execute(writer->database, "ROLLBACK", NULL);
        return -1;
    }
    /* Each time, so that the log stays small and the file alone is seldom behind. A reader may put it off. */
    return database_execute(writer->database, "PRAGMA wal_checkpoint(PASSIVE)", error);
}

/* Out of WAL mode, the file opens anywhere, read-only folders included. Fails while it has readers. */
static int leave_log(sqlite3 *database, struct error *error)
{
    /* An empty log counts as none, because the process may not be allowed to remove it. */
    if (sqlite3_wal_checkpoint_v2(database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL) != SQLITE_OK)
        return database_fail(database, error);
    return database_execute(database, "PRAGMA journal_mode = OFF", error);
}

int writer_close(struct writer *writer, const char *ending, struct error *error)
{
    sqlite3 *database = writer->database;
    release_statements(writer);
    TEXT_COPY(writer->about.ending, ending);
    bool noted = about_write(&writer->about, database, NULL) == 0;

    int result = leave_log(database, error);
    for (int waited = 0; result < 0 && sqlite3_errcode(database) == SQLITE_BUSY && waited < READERS_WAIT_MS;
         waited += READERS_POLL_MS) {
        sqlite3_sleep(READERS_POLL_MS);
        result = leave_log(database, error);
    }
    if (result < 0 && sqlite3_errcode(database) == SQLITE_BUSY)
        error_format(error, 0, "another program has it open");
    /* A full disk that had no room for the note in the log takes it in place. The readings are whole anyway.
     */
    if (result == 0 && !noted)
        about_write(&writer->about, database, NULL);
    release(writer);
    return result;
}
