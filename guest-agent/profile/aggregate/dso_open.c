#include "profile/aggregate/dso_open.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <linux/openat2.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"

#define DEBUG_FOLDER "/usr/lib/debug"

/*
 * Returns an O_PATH descriptor for an absolute path inside `root`. This has no effect on a FIFO or a device.
 */
static int locate(int root, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)(O_PATH | O_CLOEXEC | flags),
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    /*
     * Some container runtimes deny openat2. The file that a symlink then leads to is still verified by its
     * inode or build id.
     */
    if (fd < 0 && (errno == ENOSYS || errno == EPERM))
        fd = openat(root, path + strspn(path, "/"), (int)how.flags);
    return fd;
}

/*
 * Reopens `handle` for reading, and closes it. Empty files are refused: that excludes files in /proc, where a
 * read can block or consume data. An `inode` of 0 accepts any.
 */
static int open_regular(int handle, uint64_t inode)
{
    AUTO_CLOSE int guarded = handle;
    struct stat status;
    if (guarded < 0 || fstat(guarded, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode) || status.st_size == 0 || (inode && status.st_ino != inode)) {
        errno = ENOENT;
        return -1;
    }
    char path[64];
    TEXT_FORMAT(path, "/proc/self/fd/%d", guarded);
    /* Without O_NONBLOCK, the file's owner could block this call with a lease. */
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static int locate_in_proc(pid_t pid, const char *name)
{
    char path[96];
    TEXT_FORMAT(path, "/proc/%d/%s", pid, name);
    return open(path, O_PATH | O_CLOEXEC);
}

static int own_root(void)
{
    return open("/", O_PATH | O_CLOEXEC);
}

int dso_open_root(const struct file_location *location)
{
    int root = locate_in_proc(location->pid, "root");
    if (root < 0)
        root = locate_in_proc(location->parent, "root");
    return root < 0 ? own_root() : root;
}

/*
 * Where possible, /proc shows a path relative to the agent's root, while perf records show it relative to the
 * process's root.
 */
static int open_in_either_root(int root, const char *path, uint64_t inode)
{
    int fd = open_regular(locate(root, path, 0), inode);
    AUTO_CLOSE int own = fd < 0 ? own_root() : -1;
    return fd < 0 ? open_regular(locate(own, path, 0), inode) : fd;
}

int dso_open_mapped_file(const struct file_location *location, int root)
{
    /* The device is not compared: on btrfs and overlayfs, stat reports a different one than the mapping. */
    uint64_t inode = location->file->inode;
    char range[64];
    TEXT_FORMAT(range, "map_files/%" PRIx64 "-%" PRIx64, location->start, location->end);
    int fd = open_regular(locate_in_proc(location->pid, range), inode);
    if (fd < 0)
        fd = open_regular(locate_in_proc(location->pid, "exe"), inode);
    if (fd < 0)
        fd = open_regular(locate_in_proc(location->parent, range), inode);
    return fd < 0 ? open_in_either_root(root, location->file->path, inode) : fd;
}

int dso_open_in_any_root(const struct code_file *file, int *root)
{
    int_vec pids = {0};
    file_list_numbers(&pids, "/proc");
    int fd = -1;
    for (size_t i = pids.count; fd < 0 && i-- > 0;) {
        AUTO_CLOSE int candidate = locate_in_proc(pids.items[i], "root");
        if (candidate >= 0 && (fd = open_regular(locate(candidate, file->path, 0), file->inode)) >= 0)
            *root = scope_take_fd(&candidate);
    }
    VEC_FREE(&pids);
    errno = ENOENT;
    return fd;
}

static int open_by_build_id(const struct build_id *id, int root)
{
    char path[128] = DEBUG_FOLDER "/.build-id/";
    for (size_t i = 0; i < id->size; i++)
        TEXT_APPEND(path, i == 0 ? "%02x/" : "%02x", id->bytes[i]);
    TEXT_APPEND(path, ".debug");
    return id->size > 1 ? open_in_either_root(root, path, 0) : -1;
}

int dso_open_debug_file(unsigned place, const char *path, const struct build_id *id, const char *link,
                        int root)
{
    static const struct {
        const char *before, *dropped, *after;
    } link_places[DEBUG_FILE_PLACES - 1] = {
        {"", "", ""},
        {"", "", "/.debug"},
        {DEBUG_FOLDER, "", ""},
        /* The kernel gives /usr/lib/NAME for a file that its package calls /lib/NAME. */
        {DEBUG_FOLDER, "/usr", ""},
    };
    if (place == 0)
        return open_by_build_id(id, root);
    const char *folder = text_after(path, link_places[place - 1].dropped),
               *end = folder ? strrchr(folder, '/') : NULL;
    char candidate[PATH_MAX];
    if (!link[0] || !end ||
        !TEXT_FORMAT(candidate, "%s%.*s%s/%s", link_places[place - 1].before, (int)(end - folder), folder,
                     link_places[place - 1].after, link))
        return -1;
    return open_in_either_root(root, candidate, 0);
}

int dso_open_vdso(void)
{
    const ElfW(Ehdr) *header = (const ElfW(Ehdr) *)getauxval(AT_SYSINFO_EHDR);
    AUTO_CLOSE int fd = header ? memfd_create("vdso", MFD_CLOEXEC) : -1;
    if (fd < 0 ||
        file_write_all(fd, header, header->e_shoff + (size_t)header->e_shnum * header->e_shentsize) < 0)
        return -1;
    return scope_take_fd(&fd);
}

/* The last number on a line of /proc/PID/status. */
static unsigned long last_number(const char *status, const char *label, unsigned long otherwise)
{
    const char *line = strstr(status, label);
    const char *tab = line ? memrchr(line + 1, '\t', strcspn(line + 1, "\n")) : NULL;
    return tab ? strtoul(tab + 1, NULL, 10) : otherwise;
}

struct jit_owner jit_owner_of(pid_t pid)
{
    char status[8192];
    file_read(status, sizeof status, "/proc/%d/status", pid);
    struct jit_owner owner = {.pid = (pid_t)last_number(status, "\nNSpid:", (unsigned long)pid),
                              .uid = (uid_t)last_number(status, "\nUid:", geteuid())};
    struct proc_stat stat;
    if (proc_read_stat(pid, &stat) && stat.forked_without_exec &&
        file_read(status, sizeof status, "/proc/%d/status", stat.parent) > 0)
        owner.forked_from = (pid_t)last_number(status, "\nNSpid:", (unsigned long)stat.parent);
    return owner;
}

int dso_open_jit_map(struct jit_owner owner, int root, struct error *error)
{
    char path[64];
    TEXT_FORMAT(path, "/tmp/perf-%d.map", owner.pid);
    AUTO_CLOSE int handle = locate(root, path, O_NOFOLLOW);
    struct stat status;
    if (handle < 0 || fstat(handle, &status) < 0)
        return error_errno(error, errno, "%s", path);
    if (!S_ISREG(status.st_mode) || status.st_nlink > 1)
        return error_set(error, "%s is %s", path,
                         S_ISLNK(status.st_mode) || S_ISREG(status.st_mode) ? "a link"
                                                                            : "not a regular file");
    if (status.st_uid != owner.uid && status.st_uid != 0)
        return error_set(error, "%s does not belong to the process's user", path);
    int fd = open_regular(scope_take_fd(&handle), 0);
    return fd < 0 ? error_errno(error, errno, "%s", path) : fd;
}
