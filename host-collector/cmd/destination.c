#include "cmd/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "store/database.h"

/* Where each kind of action starts; the file's own comes first. */
enum {
    RENAME = 0,
    REMOVE_FIRST = DESTINATION_PARTS,
    REMOVE_FINAL = 2 * DESTINATION_PARTS,
};

static int plan(struct destination *destination, const char *path, struct error *error)
{
    static const char *const suffixes[DESTINATION_PARTS] = {"", DATABASE_LOG_SUFFIX, DATABASE_INDEX_SUFFIX};
    char tag[32] = "";
    if (destination->replaces)
        TEXT_FORMAT(tag, ".new%d", getpid());
    for (size_t part = 0; part < DESTINATION_PARTS; part++) {
        char *first = destination->first[part], *final = destination->final[part];
        if (!text_format(first, PATH_MAX, "%s%s%s", path, tag, suffixes[part]))
            return error_errno(error, ENAMETOOLONG, "cannot create %s", path);
        text_format(final, PATH_MAX, "%s%s", path, suffixes[part]);
        destination->actions[RENAME + part] = (struct broker_file){BROKER_FILE_RENAME, first, final};
        destination->actions[REMOVE_FIRST + part] = (struct broker_file){BROKER_FILE_REMOVE, first, NULL};
        destination->actions[REMOVE_FINAL + part] = (struct broker_file){BROKER_FILE_REMOVE, final, NULL};
    }
    return 0;
}

/* Returns whether the owner changed. Where it cannot, as on FAT, the file's mode still decides. */
static bool give_to_sudo_user(int fd)
{
    uid_t uid;
    gid_t gid;
    return file_sudo_owner(&uid, &gid) && fchown(fd, uid, gid) == 0;
}

/* By the descriptor, which needs no right to the folder. */
static void locate(const struct destination *destination, char location[PATH_MAX])
{
    char link[32];
    TEXT_FORMAT(link, "/proc/self/fd/%d", destination->fd);
    ssize_t length = readlink(link, location, PATH_MAX - 1);
    location[MAX(length, 0)] = '\0';
}

int destination_init(struct destination *destination, const char *path, bool force, struct error *error)
{
    destination->fd = -1;
    struct stat old;
    destination->replaces = lstat(path, &old) == 0;
    if (destination->replaces && !S_ISREG(old.st_mode))
        return error_set(error, "%s is not a regular file, which a recording has to be", path);
    if (destination->replaces && !force)
        return error_set(error, "%s exists: choose another name, or replace it with --force", path);
    if (plan(destination, path, error) < 0)
        return -1;
    destination->fd = open(destination->first[0], O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (destination->fd < 0)
        return error_errno(error, errno, "cannot create %s", destination->first[0]);
    locate(destination, destination->location);
    /* SQLite gives the side files the same owner. Any that are there belong to a file that has gone. */
    give_to_sudo_user(destination->fd);
    for (size_t part = 1; part < DESTINATION_PARTS; part++)
        unlink(destination->first[part]);
    return 0;
}

void destination_deinit(struct destination *destination)
{
    if (destination->fd >= 0)
        close(destination->fd);
    destination->fd = -1;
}

/* Does the actions from `first` up to `end`. */
static int act(const struct destination *destination, struct broker *broker, size_t first, size_t end,
               struct error *error)
{
    for (size_t index = first; index < end; index++) {
        const struct broker_file *file = &destination->actions[index];
        if (broker) {
            if (broker_file(broker, index, error) < 0)
                return -1;
        } else if (file->action == BROKER_FILE_RENAME) {
            if (rename(file->path, file->destination) < 0)
                return error_errno(error, errno, "cannot rename %s", file->path);
        } else if (unlink(file->path) < 0 && errno != ENOENT) {
            return error_errno(error, errno, "cannot remove %s", file->path);
        }
    }
    return 0;
}

int destination_remove_side_files(const struct destination *destination, struct broker *broker,
                                  struct error *error)
{
    return act(destination, broker, REMOVE_FINAL + 1, REMOVE_FINAL + DESTINATION_PARTS, error);
}

enum destination_fate destination_find(const struct destination *destination)
{
    struct stat status;
    if (fstat(destination->fd, &status) == 0 && status.st_nlink == 0)
        return DESTINATION_GONE;
    char location[PATH_MAX];
    locate(destination, location);
    return text_equal(location, destination->location) ? DESTINATION_IN_PLACE : DESTINATION_MOVED;
}

int destination_publish(struct destination *destination, struct broker *broker, struct error *error)
{
    if (!destination->replaces)
        return 0;
    /* The old file's log must never lie beside the new file. */
    if (destination_remove_side_files(destination, broker, error) < 0 ||
        act(destination, broker, RENAME, RENAME + DESTINATION_PARTS, error) < 0)
        return -1;
    destination->replaces = false;
    locate(destination, destination->location);
    return 0;
}

void destination_discard(const struct destination *destination, struct broker *broker)
{
    act(destination, broker, REMOVE_FIRST, REMOVE_FIRST + DESTINATION_PARTS, NULL);
}
