#include "base/output_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

static int cannot_write(const struct output_file *file, int code, struct error *error)
{
    return error_errno(error, code, "cannot write to %s", file->name);
}

/* `old` is the file that is replaced, or NULL. Where the owner cannot be changed, as on FAT, it stays. */
static void set_owner_and_mode(int fd, const struct statx *old)
{
    uid_t user = old ? old->stx_uid : geteuid(), caller;
    gid_t group = old ? old->stx_gid : (gid_t)-1, caller_group;
    if (user == 0 && sudo_caller(&caller, &caller_group)) {
        user = caller;
        group = caller_group;
    }
    bool has_owner = fchown(fd, user, group) == 0;
    fchmod(fd, old ? old->stx_mode & (has_owner ? 0770 : 0600) : 0600);
}

/* Removes the side files of `name`; or with `new_name`, renames them to go with that. */
static int move_side_files(const struct output_file *file, const char *name, const char *new_name,
                           struct error *error)
{
    int folder = file->place.folder;
    for (const char *const *suffix = file->options.side_suffixes; suffix && *suffix; suffix++) {
        char side[NAME_MAX + 16], new_side[NAME_MAX + 16];
        TEXT_FORMAT(side, "%s%s", name, *suffix);
        TEXT_FORMAT(new_side, "%s%s", new_name ? new_name : "", *suffix);
        if ((new_name ? renameat(folder, side, folder, new_side) : unlinkat(folder, side, 0)) < 0 &&
            errno != ENOENT)
            return error_errno(error, errno, "cannot %s %s", new_name ? "rename" : "remove", side);
    }
    return 0;
}

static int create_draft(struct output_file *file, const struct statx *old)
{
    uint64_t number = 0;
    if (getrandom(&number, sizeof number, GRND_INSECURE) < 0)
        number = (uint64_t)getpid();
    if (file->options.must_be_new)
        TEXT_COPY(file->draft, file->place.name);
    else
        TEXT_FORMAT(file->draft, ".vmperf-%012" PRIx64, number >> 16);
    file->fd = openat(file->place.folder, file->draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file->fd < 0) {
        file->draft[0] = '\0';
        return -1;
    }
    set_owner_and_mode(file->fd, old);
    /* Any that are there belong to a file that has gone. */
    move_side_files(file, file->draft, NULL, NULL);
    return 0;
}

static int open_in_place(struct output_file *file, const char *found, const struct statx *old,
                         struct error *error)
{
    file->fd = open(found, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (file->fd >= 0 && S_ISREG(old->stx_mode) && !file->place.is_descriptor)
        fchmod(file->fd, old->stx_mode & 0770);
    return file->fd < 0 ? cannot_write(file, errno, error) : 0;
}

bool output_file_may_be_recording(const char *path)
{
    static const char database[] = "SQLite format 3", log[] = "\x37\x7f\x06";
    struct stat status;
    char start[sizeof database + 1] = "";
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        file_read(start, sizeof start, "%s", path);
    return memcmp(start, database, sizeof database) == 0 || memcmp(start, log, sizeof log - 1) == 0;
}

/* In a folder such as /tmp, anybody can have put a file there to receive the output. */
static bool may_be_planted(const struct output_file *file, const struct statx *old)
{
    struct stat folder;
    return !safe_path_trusts(old->stx_uid) && fstat(file->place.folder, &folder) == 0 &&
           folder.st_mode & S_ISVTX && folder.st_uid != old->stx_uid;
}

static int open_existing(struct output_file *file, int fd, struct error *error)
{
    struct statx old;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &old) < 0)
        return cannot_write(file, errno, error);
    /* `fd` has O_PATH. This path leads to the very file that is checked here. */
    char found[32];
    TEXT_FORMAT(found, "/proc/self/fd/%d", fd);
    bool needs_draft = file->options.needs_draft;
    bool is_regular = S_ISREG(old.stx_mode) && !file->place.is_descriptor;
    if (needs_draft && !is_regular)
        return error_set(error, "cannot write to %s: it is not a regular file", file->name);
    if (may_be_planted(file, &old))
        return error_set(error, "cannot write to %s: it is another user's file in a shared folder",
                         file->name);
    if (is_regular && !file->options.is_recording && output_file_may_be_recording(found))
        return error_set(error, "cannot write to %s: that would overwrite a recording", file->name);
    if (!needs_draft && (!is_regular || old.stx_nlink > 1 || old.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return open_in_place(file, found, &old, error);
    if (faccessat(file->place.folder, file->place.name, W_OK, AT_EACCESS) < 0)
        return cannot_write(file, errno, error);
    /* Only root can give the draft to another user. */
    bool is_own = geteuid() == 0 || geteuid() == old.stx_uid;
    if ((is_own || needs_draft) && create_draft(file, &old) == 0)
        return 0;
    return needs_draft ? cannot_write(file, errno, error) : open_in_place(file, found, &old, error);
}

static int open_resolved(struct output_file *file, struct error *error)
{
    const struct safe_path *place = &file->place;
    AUTO_CLOSE int found =
        openat(place->folder, place->name, O_PATH | O_CLOEXEC | (place->is_descriptor ? 0 : O_NOFOLLOW));
    if (found >= 0)
        return open_existing(file, found, error);
    return errno != ENOENT || create_draft(file, NULL) < 0 ? cannot_write(file, errno, error) : 0;
}

int output_file_open(struct output_file *file, const char *name, const struct output_file_options *options,
                     struct error *error)
{
    *file = (struct output_file){.name = name, .fd = -1};
    if (options)
        file->options = *options;
    struct error cause;
    if (safe_path_resolve(name, &file->place, &cause) < 0)
        return cause.code ? cannot_write(file, cause.code, error)
                          : error_set(error, "cannot write to %s: %s", name, cause.text);
    if (open_resolved(file, error) == 0)
        return 0;
    output_file_close(file);
    return -1;
}

void output_file_locate(const struct output_file *file, char path[PATH_MAX])
{
    char link[32];
    TEXT_FORMAT(link, "/proc/self/fd/%d", file->fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[MAX(length, 0)] = '\0';
}

FILE *output_file_stream(struct output_file *file, struct error *error)
{
    struct stat status;
    if (fstat(file->fd, &status) == 0 && (!S_ISREG(status.st_mode) || ftruncate(file->fd, 0) == 0))
        file->stream = fdopen(file->fd, "w");
    if (!file->stream)
        cannot_write(file, errno, error);
    return file->stream;
}

int output_file_flush(struct output_file *file, struct error *error)
{
    /* Devices and pipes cannot be synced. */
    if (fflush(file->stream) != 0 || ferror(file->stream) || (fsync(file->fd) < 0 && errno != EINVAL))
        return cannot_write(file, errno ? errno : EIO, error);
    return 0;
}

static void *close_descriptor(void *fd)
{
    close((int)(intptr_t)fd);
    return NULL;
}

/* Freeing a large file's blocks can take seconds. It happens at the last close, which is left to a thread. */
static int rename_without_waiting(int folder, const char *draft, const char *name)
{
    int old = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int result = renameat(folder, draft, folder, name), code = errno;
    pthread_t thread;
    if (old >= 0 && pthread_create(&thread, NULL, close_descriptor, (void *)(intptr_t)old) == 0)
        pthread_detach(thread);
    else
        scope_close(&old);
    errno = code;
    return result;
}

static int publish(const struct output_file *file, const char *name, struct error *error)
{
    if (text_equal(file->draft, name))
        return 0;
    /* The old file's side files must never lie beside the new file. */
    if (move_side_files(file, name, NULL, error) < 0)
        return -1;
    if (rename_without_waiting(file->place.folder, file->draft, name) < 0)
        return error_errno(error, errno, "the output is left in %s, which cannot be renamed to %s",
                           file->draft, file->name);
    return move_side_files(file, file->draft, name, error);
}

int output_file_step(struct output_file *file, enum output_step step, struct error *error)
{
    if (step == OUTPUT_REMOVE_SIDE_FILES)
        return move_side_files(file, file->place.name, NULL, error);
    if (!file->draft[0])
        return 0;
    int result = 0;
    if (step == OUTPUT_DISCARD) {
        unlinkat(file->place.folder, file->draft, 0);
        move_side_files(file, file->draft, NULL, NULL);
    } else {
        bool is_partial = step == OUTPUT_PUBLISH_PARTIAL && file->options.partial_name;
        result = publish(file, is_partial ? file->options.partial_name : file->place.name, error);
    }
    file->draft[0] = '\0';
    return result;
}

int output_file_commit(struct output_file *file, struct error *error)
{
    return output_file_flush(file, error) < 0 ? -1 : output_file_step(file, OUTPUT_PUBLISH, error);
}

void output_file_hand_over(struct output_file *file)
{
    file->draft[0] = '\0';
    scope_close(&file->place.folder);
    file->place.folder = -1;
}

void output_file_close(struct output_file *file)
{
    output_file_step(file, OUTPUT_DISCARD, NULL);
    output_file_hand_over(file);
    if (file->stream)
        fclose(file->stream);
    else
        scope_close(&file->fd);
    file->stream = NULL;
    file->fd = -1;
}
