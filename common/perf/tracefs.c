#include "perf/tracefs.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <mntent.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/parse.h"
#include "base/scope.h"

enum {
    TRACEFS_FILE_MAX = 4 << 20
};

static int open_if_tracefs(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statfs about;
    return fd >= 0 && fstatfs(fd, &about) == 0 && about.f_type == TRACEFS_MAGIC ? scope_take_fd(&fd) : -1;
}

static int open_mounted(void)
{
    int fd = open_if_tracefs("/sys/kernel/tracing");
    AUTO_FCLOSE FILE *mounts = fd < 0 ? fopen("/proc/self/mounts", "re") : NULL;
    struct mntent entry;
    char line[PATH_MAX];
    while (fd < 0 && mounts && getmntent_r(mounts, &entry, line, sizeof line))
        if (text_equal(entry.mnt_type, "tracefs"))
            fd = open_if_tracefs(entry.mnt_dir);
    return fd;
}

static int mount_detached(void)
{
    AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
}

/* From perf_tracefs_keep_open, or -1. */
static int kept_root = -1;

void perf_tracefs_keep_open(void)
{
    kept_root = perf_tracefs_open(NULL);
}

int perf_tracefs_open(struct error *error)
{
    int fd = kept_root >= 0 ? fcntl(kept_root, F_DUPFD_CLOEXEC, 0) : open_mounted();
    if (fd < 0 && kept_root >= 0)
        return error_errno(error, errno, "cannot open tracefs");
    if (fd < 0)
        fd = mount_detached();
    if (fd < 0)
        return error_errno(error, errno,
                           "tracefs is not mounted at /sys/kernel/tracing, and cannot be mounted");
    return fd;
}

static int read_file(const char *path, byte_vec *text, struct error *error)
{
    AUTO_CLOSE int root = perf_tracefs_open(error);
    if (root < 0)
        return -1;
    AUTO_CLOSE int fd = openat(root, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || file_read_fd(fd, TRACEFS_FILE_MAX, text) < 0)
        return error_errno(error, errno, "cannot read %s in tracefs", path);
    return 0;
}

static bool is_plain_name(const char *name)
{
    return name[0] && name[0] != '.' && !strchr(name, '/');
}

int perf_tracepoint_read(const char *system, const char *name, const char *file, byte_vec *text,
                         struct error *error)
{
    char path[PATH_MAX];
    if (!is_plain_name(system) || !is_plain_name(name) ||
        !TEXT_FORMAT(path, "events/%s/%s/%s", system, name, file))
        return error_errno(error, ENOENT, "tracepoint %s:%s", system, name);
    return read_file(path, text, error);
}

int perf_tracepoint_id(const char *system, const char *name, uint64_t *id, struct error *error)
{
    byte_vec text = {0};
    int result = perf_tracepoint_read(system, name, "id", &text, error);
    char *rest = (char *)text.items;
    if (result == 0 && !parse_u64(strsep(&rest, "\n"), id))
        result = error_set(error, "the id of tracepoint %s:%s is not a number", system, name);
    VEC_FREE(&text);
    return result;
}

int perf_tracepoint_list(byte_vec *text, struct error *error)
{
    return read_file("available_events", text, error);
}

void perf_tracepoint_offer(struct text_nearest *nearest)
{
    byte_vec text = {0};
    if (perf_tracepoint_list(&text, NULL) == 0)
        for (char *rest = (char *)text.items, *line; (line = strsep(&rest, "\n")) && *line;)
            text_nearest_offer(nearest, line);
    VEC_FREE(&text);
}
