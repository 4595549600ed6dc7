#include "history/folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>

#include "base/scope.h"
#include "base/text.h"

#define TIME_FORMAT "%Y%m%dT%H%M%SZ"
#define FILE_BYTES_MAX (UINT64_C(64) << 20)
/* So much of the disk is left free, or one part in RESERVE_PARTS if that is less. */
#define RESERVE_BYTES (UINT64_C(1) << 30)

enum {
    RESERVE_PARTS = 20,
    LEAST_FILES = 16, /* that fit the limit on its size */
    BLOCK_BYTES = 512,
};

static const char *const suffixes[HISTORY_FDS] = {"", "-wal", "-shm"};

static void name_file(struct history_file *file)
{
    char start[32] = "";
    struct tm fields = {0};
    gmtime_r(&(time_t){(time_t)(file->start_ns / NS_PER_SECOND)}, &fields);
    strftime(start, sizeof start, TIME_FORMAT, &fields);
    TEXT_FORMAT(file->name, "%06" PRIu64 "-%s.vmperf", file->sequence, start);
}

static bool parse_name(const char *name, struct history_file *file)
{
    char *rest;
    struct tm fields = {0};
    file->sequence = strtoull(name, &rest, 10);
    if (file->sequence > UINT32_MAX || !strptime(rest, "-" TIME_FORMAT, &fields))
        return false;
    file->start_ns = (uint64_t)timegm(&fields) * NS_PER_SECOND;
    name_file(file);
    return text_equal(file->name, name);
}

static int by_sequence(const void *left, const void *right)
{
    const struct history_file *one = left, *other = right;
    return one->sequence == other->sequence ? strcmp(one->name, other->name)
                                            : (one->sequence > other->sequence ? 1 : -1);
}

static int list_at(int base, const char *path, history_file_vec *files)
{
    int fd = openat(base, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    struct history_file file;
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        if (parse_name(entry->d_name, &file))
            VEC_PUSH(files, file);
    VEC_SORT(files, by_sequence);
    return directory ? 0 : -1;
}

int history_folder_list(const char *path, history_file_vec *files, struct error *error)
{
    return list_at(AT_FDCWD, path, files) < 0 ? error_errno(error, errno, "cannot read %s", path) : 0;
}

static const char *part_name(const struct history_file *file, size_t part, char name[HISTORY_NAME_SIZE])
{
    text_format(name, HISTORY_NAME_SIZE, "%s%s", file->name, suffixes[part]);
    return name;
}

/* Another user may have put a file or a link with such a name into a shared folder. */
static bool is_ours(const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_uid == geteuid();
}

static bool find_part(const struct history_folder *folder, const struct history_file *file, size_t part,
                      struct stat *status)
{
    char name[HISTORY_NAME_SIZE];
    return fstatat(folder->fd, part_name(file, part, name), status, AT_SYMLINK_NOFOLLOW) == 0 &&
           is_ours(status);
}

static uint64_t bytes_of(const struct history_folder *folder, const struct history_file *file)
{
    uint64_t bytes = 0;
    struct stat status;
    for (size_t part = 0; part < HISTORY_FDS; part++)
        if (find_part(folder, file, part, &status))
            bytes += MAX((uint64_t)status.st_size, (uint64_t)status.st_blocks * BLOCK_BYTES);
    return bytes;
}

static void remove_parts(const struct history_folder *folder, const struct history_file *file, size_t first)
{
    char name[HISTORY_NAME_SIZE];
    struct stat status;
    for (size_t part = HISTORY_FDS; part-- > first;)
        if (find_part(folder, file, part, &status))
            unlinkat(folder->fd, part_name(file, part, name), 0);
}

static int set_readers(const struct history_folder *folder, int fd)
{
    if (folder->has_group && fchown(fd, (uid_t)-1, folder->group) < 0)
        return -1;
    return fchmod(fd, S_IRUSR | S_IWUSR | (folder->has_group ? S_IRGRP : 0));
}

int history_folder_open(struct history_folder *folder, struct error *error)
{
    const mode_t mode = S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH;
    bool is_new = mkdir(folder->path, mode) == 0;
    if (!is_new && errno != EEXIST)
        return error_errno(error, errno, "cannot create the history's folder %s", folder->path);
    folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd < 0 || (is_new && fchmod(folder->fd, mode) < 0) ||
        faccessat(folder->fd, ".", W_OK, AT_EACCESS) < 0)
        return error_errno(error, errno, "cannot keep a history in %s", folder->path);
    if (flock(folder->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(error, "another vmperf keeps its history in %s", folder->path);

    history_file_vec files = {0};
    int result = list_at(folder->fd, ".", &files);
    for (size_t i = 0; i < files.count * HISTORY_FDS && result == 0; i++) {
        char name[HISTORY_NAME_SIZE];
        struct stat status;
        AUTO_CLOSE int fd =
            openat(folder->fd, part_name(&files.items[i / HISTORY_FDS], i % HISTORY_FDS, name),
                   O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0 && fstat(fd, &status) == 0 && is_ours(&status) && status.st_nlink == 1)
            result = set_readers(folder, fd);
    }
    if (result < 0)
        error_format(error, errno, "cannot set who may read the files in %s: %s", folder->path,
                     strerror(errno));
    VEC_FREE(&files);
    return result;
}

uint64_t history_folder_file_bytes(const struct history_folder *folder)
{
    return MIN(folder->most_bytes / LEAST_FILES, FILE_BYTES_MAX);
}

static bool lacks_reserve(const struct history_folder *folder)
{
    struct statfs disk;
    if (fstatfs(folder->fd, &disk) < 0 || !disk.f_blocks)
        return false;
    uint64_t block = (uint64_t)disk.f_bsize;
    return disk.f_bavail * block < MIN(disk.f_blocks * block / RESERVE_PARTS, RESERVE_BYTES);
}

/* Age is the time that was recorded since, so that a step of the clock cannot make every file too old. */
static size_t count_beyond_limits(const struct history_folder *folder, const history_file_vec *files)
{
    /* The open file can grow, past its size by one sample, and it has a log. */
    uint64_t bytes = 2 * history_folder_file_bytes(folder), age_ns = HISTORY_FILE_NS;
    for (size_t left = files->count; left > 0; left--) {
        const struct history_file *file = &files->items[left - 1];
        bytes += bytes_of(folder, file);
        if (left < files->count && file[1].start_ns > file->start_ns)
            age_ns += MIN(file[1].start_ns - file->start_ns, HISTORY_FILE_NS);
        if (bytes > folder->most_bytes || age_ns + HISTORY_FILE_NS > folder->most_ns)
            return left;
    }
    return 0;
}

static int tidy(const struct history_folder *folder, bool is_writing, uint64_t *sequence, struct error *error)
{
    history_file_vec files = {0};
    if (list_at(folder->fd, ".", &files) < 0)
        return error_errno(error, errno, "cannot read %s", folder->path);
    *sequence = files.count ? files.items[files.count - 1].sequence : 0;
    size_t beyond = count_beyond_limits(folder, &files);
    bool is_full = lacks_reserve(folder);
    for (size_t i = 0; i + is_writing < files.count; i++) {
        struct stat log;
        if (i < beyond || is_full) {
            remove_parts(folder, &files.items[i], 0);
            is_full = is_full && lacks_reserve(folder);
        } else if (find_part(folder, &files.items[i], 1, &log) && log.st_size == 0) {
            remove_parts(folder, &files.items[i], 1);
        }
    }
    VEC_FREE(&files);
    return is_full ? error_set(error, "the disk of %s is nearly full", folder->path) : 0;
}

int history_folder_tidy(const struct history_folder *folder, bool is_writing, struct error *error)
{
    return tidy(folder, is_writing, &(uint64_t){0}, error);
}

int history_folder_add(const struct history_folder *folder, uint64_t start_ns, int fds[HISTORY_FDS],
                       struct error *error)
{
    struct history_file file = {.start_ns = start_ns};
    if (tidy(folder, false, &file.sequence, error) < 0)
        return -1;
    file.sequence++;
    name_file(&file);
    for (size_t part = 0; part < HISTORY_FDS; part++) {
        char name[HISTORY_NAME_SIZE];
        fds[part] = openat(folder->fd, part_name(&file, part, name), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                           S_IRUSR | S_IWUSR);
        if (fds[part] >= 0 && set_readers(folder, fds[part]) == 0)
            continue;
        error_errno(error, errno, "cannot create %s/%s", folder->path, name);
        for (size_t made = 0; made < part + (fds[part] >= 0); made++)
            close(fds[made]);
        remove_parts(folder, &file, 0);
        return -1;
    }
    fsync(folder->fd);
    return 0;
}
