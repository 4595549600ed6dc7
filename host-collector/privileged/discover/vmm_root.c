#include "privileged/discover/vmm_root.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

static bool read_link(pid_t pid, const char *name, char target[PATH_MAX])
{
    char path[64];
    TEXT_FORMAT(path, "/proc/%d/%s", pid, name);
    ssize_t length = readlink(path, target, PATH_MAX - 1);
    target[MAX(length, 0)] = '\0';
    return length > 0;
}

/* The kernel shows both links from our root, so the VMM's own view is what one adds to the other. */
static bool make_absolute(pid_t pid, const char *path, char absolute[PATH_MAX])
{
    if (path[0] == '/')
        return text_copy(absolute, PATH_MAX, path);
    char root[PATH_MAX], directory[PATH_MAX];
    if (!read_link(pid, "root", root) || !read_link(pid, "cwd", directory))
        return false;
    const char *inside = text_after(directory, root);
    return inside && text_format(absolute, PATH_MAX, "/%s/%s", inside, path);
}

int vmm_root_resolve(pid_t pid, const char *path, struct error *error)
{
    char name[64], absolute[PATH_MAX], shown[256];
    TEXT_CLEAN(shown, path);
    TEXT_FORMAT(name, "/proc/%d/root", pid);
    AUTO_CLOSE int root = open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return error_errno(error, errno, "%s", name);
    if (!make_absolute(pid, path, absolute))
        return error_set(error, "%s: the VMM's working directory is not inside its root", shown);

    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = (int)syscall(SYS_openat2, root, absolute, &how, sizeof how);
    return fd < 0 ? error_errno(error, errno, "%s, in the VMM's root", shown) : fd;
}

int vmm_root_read(pid_t pid, const char *path, size_t limit, byte_vec *bytes, struct error *error)
{
    AUTO_CLOSE int found = vmm_root_resolve(pid, path, error);
    if (found < 0)
        return -1;
    /* The kernel's own files, which can block or lose data when read, pass for regular but have no size. */
    struct stat status;
    if (fstat(found, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return error_set(error, "not a regular file with contents");

    char name[64];
    TEXT_FORMAT(name, "/proc/self/fd/%d", found);
    AUTO_CLOSE int fd = open(name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || file_read_fd(fd, limit, bytes) < 0)
        return error_errno(error, errno, "cannot read it");
    return 0;
}
