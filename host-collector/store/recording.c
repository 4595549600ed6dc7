#include "store/recording.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "store/database.h"
#include "store/sample_sections.h"

/* Offsets in the header of an SQLite file. */
enum {
    HEADER_PAGE_SIZE = 16,
    HEADER_JOURNAL = 18, /* 2 with a write-ahead log */
    HEADER_PAGE_COUNT = 28,
    HEADER_USER_VERSION = 60,
    HEADER_APPLICATION_ID = 68,
    HEADER_SIZE = 100,
};

enum {
    IDENTITIES_MAX = 1 << 18,
    WRITER_WAIT_MS = 5000,
    /*
     * A few bytes can describe long lists of zeros, so the memory for decoding is limited by the file's size.
     * Even idle processes with 64 events each take less than this.
     */
    DECODED_BYTES_FREE = 16 << 20,
    DECODED_BYTES_PER_FILE_BYTE = 160,
};

static const char magic[] = "SQLite format 3";

struct recording {
    struct recording_facts facts;
    sqlite3 *database;
    sqlite3_stmt *rows;
    int64_t next; /* the number of the sample that `rows` gives next, or 0 */
    struct sample_codec *decoder;
    byte_vec inflated;
    uint64_t elapsed_ns; /* of the sample before */
};

static uint32_t big_endian(const uint8_t *bytes, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

/* Done by hand, so that SQLite never touches a file that is not ours. */
static int check_header(const char *path, bool has_log, bool *wants_log, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(error, errno, "cannot open %s", path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, "%s is not a vmperf recording: it is not a regular file", path);
    uint8_t header[HEADER_SIZE];
    ssize_t size = read(fd, header, sizeof header);
    if (size < 0)
        return error_errno(error, errno, "cannot read %s", path);
    if (size == 0)
        return error_set(error, "%s is not a vmperf recording: it is empty", path);
    if (memcmp(header, magic, MIN((size_t)size, sizeof magic)) != 0)
        return error_set(error, "%s is not a vmperf recording", path);
    if (size < HEADER_SIZE)
        return error_set(error, "%s is truncated: it has only %zd bytes", path, size);

    uint32_t format = big_endian(header + HEADER_USER_VERSION, 4);
    if (big_endian(header + HEADER_APPLICATION_ID, 4) != DATABASE_APPLICATION_ID || format == 0)
        return error_set(error, "%s is not a vmperf recording: it is another program's SQLite database",
                         path);
    if (format > DATABASE_FORMAT)
        return error_set(error,
                         "%s is from a newer vmperf: it has format %" PRIu32 ", and this one reads format %d",
                         path, format, DATABASE_FORMAT);

    *wants_log = header[HEADER_JOURNAL] == 2;
    uint64_t whole =
        (uint64_t)big_endian(header + HEADER_PAGE_COUNT, 4) * big_endian(header + HEADER_PAGE_SIZE, 2);
    if ((uint64_t)status.st_size >= whole || (*wants_log && has_log))
        return 0;
    return error_set(error, "%s is truncated: it has %jd of its %" PRIu64 " bytes%s", path,
                     (intmax_t)status.st_size, whole,
                     *wants_log ? "; the rest may be in its " DATABASE_LOG_SUFFIX " file" : "");
}

static int open_database(struct recording *recording, struct error *error)
{
    const char *path = recording->facts.path;
    /* SQLite looks for the side files where symbolic links lead. */
    AUTO_FREE char *real = realpath(path, NULL);
    bool has_log = real && file_exists("%s" DATABASE_LOG_SUFFIX, real), wants_log = false;
    bool has_index = real && file_exists("%s" DATABASE_INDEX_SUFFIX, real);
    if (check_header(path, has_log, &wants_log, error) < 0)
        return -1;
    recording->facts.log_missing = wants_log && !has_log;

    /*
     * Left to itself, SQLite would make the side files that it misses, or fail in a read-only folder. Without
     * an index there is no recorder to share locks with, and an exclusive connection keeps one in memory.
     */
    bool reads_log = wants_log && has_log, indexes_log = reads_log && !has_index;
    const char *parameters = !reads_log ? "immutable=1" : indexes_log ? "vfs=unix-none" : "readonly_shm=1";
    sqlite3 *database = recording->database = database_open(path, parameters, SQLITE_OPEN_READONLY, error);
    if (!database)
        return error_prefix(error, "cannot open %s", path);
    sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_db_config(database, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(database, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    /* A view in a table's place could run for ever. */
    sqlite3_db_config(database, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_limit(database, SQLITE_LIMIT_LENGTH, 2 * DATABASE_READINGS_MAX);
    sqlite3_busy_timeout(database, WRITER_WAIT_MS);
    /* One transaction, so that a recording that grows looks the same throughout. */
    if ((indexes_log && database_execute(database, "PRAGMA locking_mode = EXCLUSIVE", error) < 0) ||
        database_execute(database, "PRAGMA cell_size_check = ON; BEGIN", error) < 0)
        return error_prefix(error, "cannot open %s", path);
    return 0;
}

static void read_aliases(sqlite3_stmt *query, int column, struct vm_identity *vm)
{
    const char *text =
        column < sqlite3_column_count(query) ? (const char *)sqlite3_column_text(query, column) : NULL;
    json_t *list = text && strlen(text) < (size_t)8 * VM_ALIASES_SIZE ? json_loads(text, 0, NULL) : NULL;
    vm->has_aliases = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *alias = json_string_value(json_array_get(list, i));
        vm_add_alias(vm, alias ? alias : "");
    }
    json_decref(list);
}

static int read_identities(struct recording *recording, struct error *error)
{
#define SELECT_IDENTITIES(more) "SELECT name, vm_id, uuid, exe, pid, vcpus" more " FROM identity ORDER BY id"
    AUTO_FINALIZE sqlite3_stmt *query =
        database_prepare(recording->database, SELECT_IDENTITIES(", aliases"), NULL);
    if (!query)
        query = database_prepare(recording->database, SELECT_IDENTITIES(""), error);
    int found = -1;
    while (query && (found = database_step(query, error)) > 0) {
        if (recording->facts.vms.count == IDENTITIES_MAX)
            return error_set(error, "it has too many VMs");
        struct vm_identity *vm = VEC_ADD(&recording->facts.vms);
        database_column_text(query, 0, vm->name, sizeof vm->name);
        database_column_text(query, 1, vm->id, sizeof vm->id);
        database_column_text(query, 2, vm->uuid, sizeof vm->uuid);
        database_column_text(query, 3, vm->exe, sizeof vm->exe);
        vm->pid = (uint32_t)sqlite3_column_int64(query, 4);
        vm->vcpus = (uint32_t)sqlite3_column_int64(query, 5);
        read_aliases(query, 6, vm);
    }
    return found;
}

/* Puts the file's name before an error, and gives -1. */
static int blame(const struct recording *recording, struct error *error)
{
    if (error && error->code)
        return error_prefix(error, "cannot read %s", recording->facts.path);
    return error_prefix(error, "%s is damaged", recording->facts.path);
}

static int read_facts(struct recording *recording, struct error *error)
{
    if (about_read(&recording->facts.about, recording->database, error) < 0 ||
        read_identities(recording, error) < 0)
        return blame(recording, error);
    int64_t pages, page_size;
    if (database_query_number(recording->database, "PRAGMA page_count", &pages, error) < 0 ||
        database_query_number(recording->database, "PRAGMA page_size", &page_size, error) < 0)
        return blame(recording, error);
    recording->facts.decoded_bytes_max =
        DECODED_BYTES_FREE + DECODED_BYTES_PER_FILE_BYTE * (uint64_t)(pages * page_size);
    sample_codec_limit_memory(recording->decoder, recording->facts.decoded_bytes_max);

#define SELECT_SAMPLES(columns)                                                                              \
    "SELECT id, is_key, " columns                                                                            \
    " FROM sample WHERE id >= (SELECT id FROM sample WHERE id <= ? AND is_key ORDER BY id DESC) ORDER BY id"
    recording->rows = database_prepare(recording->database,
                                       SELECT_SAMPLES("size, readings, sections_size, sections"), NULL);
    if (!recording->rows)
        recording->rows = database_prepare(recording->database, SELECT_SAMPLES("size, readings"), error);
    return recording->rows ? 0 : blame(recording, error);
}

struct recording *recording_open(const char *path, struct error *error)
{
    struct recording *recording = NEW(struct recording);
    recording->facts.path = path;
    recording->decoder = sample_codec_create();
    if (open_database(recording, error) == 0 && read_facts(recording, error) == 0)
        return recording;
    recording_close(recording);
    return NULL;
}

void recording_close(struct recording *recording)
{
    if (!recording)
        return;
    sqlite3_finalize(recording->rows);
    sqlite3_close(recording->database);
    sample_codec_destroy(recording->decoder);
    VEC_FREE(&recording->inflated);
    VEC_FREE(&recording->facts.vms);
    free(recording);
}

const struct recording_facts *recording_facts(const struct recording *recording)
{
    return &recording->facts;
}

bool recording_caveat(const struct recording *recording, char *text, size_t size)
{
    const struct recording_facts *facts = &recording->facts;
    text[0] = '\0';
    if (facts->about.ending[0] && !text_equal(facts->about.ending, ABOUT_ENDED_WELL))
        text_format(text, size, "the recording stopped early: %s", facts->about.ending);
    else if (!facts->about.ending[0] && facts->log_missing)
        text_format(text, size,
                    "the recording was not finished, and came without its " DATABASE_LOG_SUFFIX
                    " file, which may hold its end");
    else if (!facts->about.ending[0])
        text_format(text, size,
                    "the recording is not finished: it is still being made, or its recorder was killed");
    return text[0] != '\0';
}

int recording_each_tick(struct recording *recording, void (*visit)(void *, const struct recording_tick *),
                        void *context, struct error *error)
{
    AUTO_FINALIZE sqlite3_stmt *query = database_prepare(
        recording->database, "SELECT id, wall_ns, elapsed_ns FROM sample ORDER BY id", error);
    int found = -1;
    for (struct recording_tick tick = {0}; query && (found = database_step(query, error)) > 0;) {
        int64_t wall_ns = sqlite3_column_int64(query, 1), elapsed_ns = sqlite3_column_int64(query, 2);
        if (sqlite3_column_int64(query, 0) != ++tick.number || wall_ns < 0 ||
            elapsed_ns < (int64_t)tick.elapsed_ns) {
            found = error_set(error, "sample %" PRId64 " is missing or out of order", tick.number);
            break;
        }
        tick.wall_ns = (uint64_t)wall_ns;
        tick.elapsed_ns = (uint64_t)elapsed_ns;
        visit(context, &tick);
    }
    return found < 0 ? blame(recording, error) : 0;
}

/* Inflates the blob that follows the column with its size. */
static int inflate_column(struct recording *recording, int column, struct error *error)
{
    sqlite3_stmt *row = recording->rows;
    int64_t size = sqlite3_column_int64(row, column);
    if (size < 0 || (uint64_t)size > MIN(recording->facts.decoded_bytes_max, (uint64_t)DATABASE_READINGS_MAX))
        return error_set(error, "its size is out of range");
    VEC_RESERVE(&recording->inflated, (size_t)size + 1);
    uLongf inflated_size = (uLongf)size;
    const Bytef *blob = sqlite3_column_blob(row, column + 1);
    if (uncompress(recording->inflated.items, &inflated_size, blob,
                   (uLong)sqlite3_column_bytes(row, column + 1)) != Z_OK)
        return error_set(error, "its readings fail their checksum");
    recording->inflated.count = MIN(inflated_size, (uLongf)size);
    return 0;
}

static const struct sample *decode_row(struct recording *recording, struct error *error)
{
    const byte_vec *bytes = &recording->inflated;
    if (inflate_column(recording, 2, error) < 0)
        return NULL;
    const struct sample *sample = sample_codec_decode(recording->decoder, bytes->items, bytes->count,
                                                      sqlite3_column_int(recording->rows, 1), error);
    if (sample && sqlite3_column_count(recording->rows) > 4)
        sample = inflate_column(recording, 4, error) < 0
                     ? NULL
                     : sample_sections_decode(recording->decoder, bytes->items, bytes->count, error);
    if (sample && sample->elapsed_ns < recording->elapsed_ns) {
        error_format(error, 0, "it is older than the one before");
        return NULL;
    }
    return sample;
}

/* Decodes the next row. `recording->next` is 0 at a key that was just sought. */
static const struct sample *advance(struct recording *recording, struct error *error)
{
    int found = database_step(recording->rows, error);
    if (found < 0)
        return NULL;
    int64_t number = found ? sqlite3_column_int64(recording->rows, 0) : 0;
    if (number < 1 || number == INT64_MAX || (recording->next && number != recording->next)) {
        error_format(error, 0, "a sample is missing");
        return NULL;
    }
    const struct sample *sample = decode_row(recording, error);
    if (!sample) {
        error_prepend(error, "sample %" PRId64, number);
        return NULL;
    }
    recording->next = number + 1;
    recording->elapsed_ns = sample->elapsed_ns;
    return sample;
}

const struct sample *recording_read(struct recording *recording, int64_t number, struct error *error)
{
    if (number != recording->next) {
        sqlite3_reset(recording->rows);
        sqlite3_bind_int64(recording->rows, 1, number);
        recording->next = 0;
        recording->elapsed_ns = 0;
    }
    const struct sample *sample;
    do
        sample = advance(recording, error);
    while (sample && recording->next <= number);
    if (!sample) {
        recording->next = 0;
        blame(recording, error);
    }
    return sample;
}
