#include "store/descriptor_paths.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.h"
#include "store/database.h"

/* No such file can exist. */
#define PREFIX "/proc/vmperf-descriptors"

/* Returns -1 for any other path. */
static int descriptor_of(const char *path)
{
    const char *rest = text_after(path, PREFIX);
    int fds[HISTORY_FDS];
    for (size_t i = 0; rest && i < HISTORY_FDS; i++) {
        char *end;
        fds[i] = (int)strtol(rest + 1, &end, 10);
        rest = end;
    }
    if (!rest || !*rest)
        return rest ? fds[0] : -1;
    return text_equal(rest, DATABASE_LOG_SUFFIX)     ? fds[1]
           : text_equal(rest, DATABASE_INDEX_SUFFIX) ? fds[2]
                                                     : -1;
}

static int open_path(const char *path, int flags, int mode)
{
    int fd = descriptor_of(path);
    return fd < 0 ? open(path, flags, mode) : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static int stat_path(const char *path, struct stat *status)
{
    int fd = descriptor_of(path);
    return fd < 0 ? stat(path, status) : fstat(fd, status);
}

const char *descriptor_path_make(const int fds[HISTORY_FDS], char path[DESCRIPTOR_PATH_SIZE])
{
    sqlite3_vfs *vfs = sqlite3_vfs_find("unix");
    vfs->xSetSystemCall(vfs, "open", (sqlite3_syscall_ptr)open_path);
    vfs->xSetSystemCall(vfs, "stat", (sqlite3_syscall_ptr)stat_path);
    text_format(path, DESCRIPTOR_PATH_SIZE, PREFIX ",%d,%d,%d", fds[0], fds[1], fds[2]);
    return path;
}
