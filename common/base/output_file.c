#include "base/output_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"

static int cannot_write(const struct output_file *file, int code, struct error *error)
{
    return error_errno(error, code, "cannot write to %s", file->name);
}

static bool read_id(const char *variable, uint32_t *id)
{
    const char *text = getenv(variable);
    uint64_t number;
    if (!text || !parse_u64(text, &number) || number >= UINT32_MAX)
        return false;
    *id = (uint32_t)number;
    return true;
}

/* `old` is the file that is replaced, or NULL. Where the owner cannot be changed, as on FAT, it stays. */
static void set_owner_and_mode(int fd, const struct statx *old)
{
    uint32_t uid = old ? old->stx_uid : geteuid(), gid = old ? old->stx_gid : (uint32_t)-1, sudo_uid,
             sudo_gid;
    if (uid == 0 && geteuid() == 0 && read_id("SUDO_UID", &sudo_uid) && read_id("SUDO_GID", &sudo_gid)) {
        uid = sudo_uid;
        gid = sudo_gid;
    }
    mode_t mask = umask(0);
    umask(mask);
    bool has_owner = fchown(fd, uid, gid) == 0;
    fchmod(fd, old ? old->stx_mode & (has_owner ? 0777 : 0666) : 0666 & ~mask);
}

/* Does `action` to each side file of `path`, passing the same side file of `other`. */
static int each_side_file(const struct output_file *file, int (*action)(const char *, const char *),
                          const char *path, const char *other, struct error *error)
{
    for (const char *const *suffix = file->options.side_suffixes; suffix && *suffix; suffix++) {
        char side[PATH_MAX + 16], other_side[PATH_MAX + 16];
        TEXT_FORMAT(side, "%s%s", path, *suffix);
        TEXT_FORMAT(other_side, "%s%s", other, *suffix);
        if (action(side, other_side) < 0 && errno != ENOENT)
            return error_errno(error, errno, "cannot %s %s", action == rename ? "rename" : "remove", side);
    }
    return 0;
}

static int remove_first(const char *path, const char *unused)
{
    (void)unused;
    return unlink(path);
}

static int remove_side_files(const struct output_file *file, const char *path, struct error *error)
{
    return each_side_file(file, remove_first, path, "", error);
}

static int create_draft(struct output_file *file, const struct statx *old)
{
    const char *path = file->path, *slash = strrchr(path, '/');
    if (file->options.must_be_new) {
        TEXT_COPY(file->draft, path);
        file->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    } else {
        TEXT_FORMAT(file->draft, "%.*s.vmperf-XXXXXX", slash ? (int)(slash + 1 - path) : 0, path);
        file->fd = mkostemp(file->draft, O_CLOEXEC);
    }
    if (file->fd < 0) {
        file->draft[0] = '\0';
        return -1;
    }
    set_owner_and_mode(file->fd, old);
    /* Any that are there belong to a file that has gone. */
    remove_side_files(file, file->draft, NULL);
    return 0;
}

static int open_in_place(struct output_file *file, struct error *error)
{
    file->fd = open(file->name, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    return file->fd < 0 ? cannot_write(file, errno, error) : 0;
}

/* Such a name stands for a descriptor that the caller has open, which a rename would cut off from the file.
 */
static bool names_a_descriptor(const char *name)
{
    return text_after(name, "/dev/std") || text_after(name, "/dev/fd/") || text_after(name, "/proc/");
}

static int open_existing(struct output_file *file, const struct statx *old, struct error *error)
{
    bool needs_draft = file->options.needs_draft;
    bool is_regular = S_ISREG(old->stx_mode) && !names_a_descriptor(file->name);
    if (needs_draft && !is_regular)
        return error_set(error, "cannot write to %s: it is not a regular file", file->name);
    if (!needs_draft && (!is_regular || old->stx_nlink > 1 || old->stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return open_in_place(file, error);
    if (faccessat(AT_FDCWD, file->name, W_OK, AT_EACCESS) < 0 || !realpath(file->name, file->path))
        return cannot_write(file, errno, error);
    /* In a sticky folder such as /tmp, only root can rename over another user's file. */
    bool is_own = geteuid() == 0 || geteuid() == old->stx_uid;
    if ((is_own || needs_draft) && create_draft(file, old) == 0)
        return 0;
    return needs_draft ? cannot_write(file, errno, error) : open_in_place(file, error);
}

/* A symbolic link to a file that does not exist yet names that file. */
static void follow_dangling_link(char path[PATH_MAX])
{
    char target[PATH_MAX];
    for (ssize_t length; (length = readlink(path, target, sizeof target - 1)) > 0;) {
        const char *slash = target[0] == '/' ? NULL : strrchr(path, '/');
        size_t kept = slash ? (size_t)(slash + 1 - path) : 0;
        if (!text_format(path + kept, PATH_MAX - kept, "%.*s", (int)length, target))
            return;
    }
}

int output_file_open(struct output_file *file, const char *name, const struct output_file_options *options,
                     struct error *error)
{
    *file = (struct output_file){.name = name, .fd = -1};
    if (options)
        file->options = *options;
    struct statx old;
    if (statx(AT_FDCWD, name, 0, STATX_BASIC_STATS, &old) == 0)
        return open_existing(file, &old, error);
    if (errno != ENOENT || !name[0])
        return cannot_write(file, errno, error);
    TEXT_COPY(file->path, name);
    follow_dangling_link(file->path);
    return create_draft(file, NULL) < 0 ? cannot_write(file, errno, error) : 0;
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
static int rename_without_waiting(const char *draft, const char *path)
{
    int old = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int result = rename(draft, path), code = errno;
    pthread_t thread;
    if (old >= 0 && pthread_create(&thread, NULL, close_descriptor, (void *)(intptr_t)old) == 0)
        pthread_detach(thread);
    else
        scope_close(&old);
    errno = code;
    return result;
}

static int publish(const struct output_file *file, const char *path, struct error *error)
{
    if (text_equal(file->draft, path))
        return 0;
    /* The old file's side files must never lie beside the new file. */
    if (remove_side_files(file, path, error) < 0)
        return -1;
    if (rename_without_waiting(file->draft, path) < 0)
        return error_errno(error, errno, "the output is left in %s, which cannot be renamed to %s",
                           file->draft, path);
    return each_side_file(file, rename, file->draft, path, error);
}

int output_file_step(struct output_file *file, enum output_step step, struct error *error)
{
    if (step == OUTPUT_REMOVE_SIDE_FILES)
        return remove_side_files(file, file->path, error);
    if (!file->draft[0])
        return 0;
    int result = 0;
    if (step == OUTPUT_DISCARD) {
        unlink(file->draft);
        remove_side_files(file, file->draft, NULL);
    } else {
        bool is_partial = step == OUTPUT_PUBLISH_PARTIAL && file->options.partial_name;
        result = publish(file, is_partial ? file->options.partial_name : file->path, error);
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
}

void output_file_close(struct output_file *file)
{
    output_file_step(file, OUTPUT_DISCARD, NULL);
    if (file->stream)
        fclose(file->stream);
    else
        scope_close(&file->fd);
    file->stream = NULL;
    file->fd = -1;
}
