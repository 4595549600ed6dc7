#include "profile/dso_open.h"

#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <linux/openat2.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

/* A handle on what an absolute path names inside `root`. Getting one has no effect on a FIFO or a device. */
static int locate(int root, const char *path, int flags)
{
    struct open_how how = {.flags = (unsigned)(O_PATH | O_CLOEXEC | flags),
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    /* Some container runtimes deny openat2. What a link then leads to is still checked by its inode or id. */
    if (fd < 0 && (errno == ENOSYS || errno == EPERM))
        fd = openat(root, path + strspn(path, "/"), (int)how.flags);
    return fd;
}

/* Takes the handle. Files of /proc, whose reads can wait or consume, have no size. `inode` may be 0 for any.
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
    /* Without O_NONBLOCK its owner could hold this up with a lease. */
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

int opener_root(const struct sighting *where)
{
    int root = locate_in_proc(where->pid, "root");
    if (root < 0)
        root = locate_in_proc(where->parent, "root");
    return root < 0 ? own_root() : root;
}

/* /proc gives a path as the agent would see it, where it can; the kernel's records give it as the process
 * does. */
static int open_in_either_root(int root, const char *path, uint64_t inode)
{
    int fd = open_regular(locate(root, path, 0), inode);
    AUTO_CLOSE int own = fd < 0 ? own_root() : -1;
    return fd < 0 ? open_regular(locate(own, path, 0), inode) : fd;
}

int opener_mapped_file(const struct sighting *where, int root)
{
    /* The device is not compared: on btrfs and overlayfs, stat gives another than the mapping has. */
    uint64_t inode = where->file->inode;
    char range[64];
    TEXT_FORMAT(range, "map_files/%" PRIx64 "-%" PRIx64, where->start, where->end);
    int fd = open_regular(locate_in_proc(where->pid, range), inode);
    if (fd < 0)
        fd = open_regular(locate_in_proc(where->pid, "exe"), inode);
    if (fd < 0)
        fd = open_regular(locate_in_proc(where->parent, range), inode);
    return fd < 0 ? open_in_either_root(root, where->file->path, inode) : fd;
}

int opener_search_roots(const struct code_file *file, int *root)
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

int opener_debug_file(const struct build_id *id, int root)
{
    char path[128] = "/usr/lib/debug/.build-id/";
    for (size_t i = 0; i < id->size; i++)
        TEXT_APPEND(path, i == 0 ? "%02x/" : "%02x", id->bytes[i]);
    TEXT_APPEND(path, ".debug");
    return id->size > 1 ? open_in_either_root(root, path, 0) : -1;
}

int opener_vdso(void)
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

struct jit_owner opener_jit_owner(pid_t pid)
{
    char status[8192];
    file_read(status, sizeof status, "/proc/%d/status", pid);
    return (struct jit_owner){.pid = (pid_t)last_number(status, "\nNSpid:", (unsigned long)pid),
                              .uid = (uid_t)last_number(status, "\nUid:", geteuid())};
}

int opener_jit_map(struct jit_owner owner, int root, struct error *error)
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
        return error_set(error, "%s belongs to another user than its process", path);
    int fd = open_regular(scope_take_fd(&handle), 0);
    return fd < 0 ? error_errno(error, errno, "%s", path) : fd;
}
