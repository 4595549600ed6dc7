#include "privileged/discover/vmm_root.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/discover/vmm_user.h"

static bool read_link(const char *path, char target[PATH_MAX])
{
    ssize_t length = readlink(path, target, PATH_MAX - 1);
    target[MAX(length, 0)] = '\0';
    return length > 0;
}

/*
 * The path, as the VMM sees it, of what a link in /proc leads to. The kernel shows that link and the VMM's
 * root from our root, so the VMM's own view is what one adds to the other.
 */
static bool path_inside_root(pid_t pid, const char *link, char path[PATH_MAX])
{
    char name[64], root[PATH_MAX], target[PATH_MAX];
    TEXT_FORMAT(name, "/proc/%d/root", pid);
    if (!read_link(name, root) || !read_link(link, target))
        return false;
    const char *inside = text_after(target, root);
    return inside && text_format(path, PATH_MAX, "/%s", inside);
}

static bool make_absolute(pid_t pid, const char *path, char absolute[PATH_MAX])
{
    if (path[0] == '/')
        return text_copy(absolute, PATH_MAX, path);
    char link[64];
    TEXT_FORMAT(link, "/proc/%d/cwd", pid);
    return path_inside_root(pid, link, absolute) && text_append(absolute, PATH_MAX, "/%s", path);
}

static int open_root(pid_t pid)
{
    char name[64];
    TEXT_FORMAT(name, "/proc/%d/root", pid);
    return open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* A path that leads to what an O_PATH descriptor of ours refers to. */
struct descriptor_path {
    char text[32];
};

static struct descriptor_path path_of(int fd)
{
    struct descriptor_path path;
    TEXT_FORMAT(path.text, "/proc/thread-self/fd/%d", fd);
    return path;
}

/* An O_PATH descriptor for what the VMM means by `path`. */
static int resolve(pid_t pid, const char *path, struct stat *status, struct error *error)
{
    char absolute[PATH_MAX], shown[256];
    TEXT_CLEAN(shown, path);
    AUTO_CLOSE int root = open_root(pid);
    if (root < 0)
        return error_errno(error, errno, "/proc/%d/root", pid);
    if (!make_absolute(pid, path, absolute))
        return error_set(error, "%s: the VMM's working directory is not inside its root", shown);

    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, root, absolute, &how, sizeof how);
    if (fd < 0 || fstat(fd, status) < 0)
        return error_errno(error, errno, "%s, in the VMM's root", shown);
    return scope_take_fd(&fd);
}

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* Walks the file's real path, which has no links, and checks each folder on it. */
static bool user_may_read(pid_t pid, const struct vmm_user *user, int file, const struct stat *wanted)
{
    if (vmm_user_owns(user, wanted))
        return true;
    char path[PATH_MAX], *rest;
    struct stat status;
    AUTO_CLOSE int place = open_root(pid);
    if (!path_inside_root(pid, path_of(file).text, path) || fstat(place, &status) < 0)
        return false;
    for (const char *name = strtok_r(path, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        AUTO_CLOSE int folder = place;
        place =
            vmm_user_may(user, &status, X_OK) ? openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
        if (place < 0 || fstat(place, &status) < 0)
            return false;
    }
    return is_same_file(&status, wanted) && vmm_user_may(user, &status, R_OK);
}

/* The kernel's own files, which can block or lose data when read, pass for regular but have no size. */
static bool is_plain_file(const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_size > 0;
}

static int open_for_reading(int found)
{
    return open(path_of(found).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static bool are_in_one_folder(int one, int other)
{
    char paths[2][PATH_MAX];
    if (!read_link(path_of(one).text, paths[0]) || !read_link(path_of(other).text, paths[1]))
        return false;
    const char *slashes[] = {strrchr(paths[0], '/'), strrchr(paths[1], '/')};
    return slashes[0] && slashes[1] && slashes[0] - paths[0] == slashes[1] - paths[1] &&
           memcmp(paths[0], paths[1], (size_t)(slashes[0] - paths[0])) == 0;
}

/* A write lock takes a descriptor that is open for writing, which only root could have given the VMM. */
static bool root_started_it_beside(pid_t pid, const char *pid_path, int file, const struct stat *wanted)
{
    struct stat status;
    AUTO_CLOSE int found = pid_path[0] ? resolve(pid, pid_path, &status, NULL) : -1;
    if (found < 0 || !is_plain_file(&status) || status.st_uid != 0 || status.st_mode & (S_IWGRP | S_IWOTH) ||
        status.st_dev != wanted->st_dev || !are_in_one_folder(file, found))
        return false;
    AUTO_CLOSE int fd = open_for_reading(found);
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type == F_WRLCK && lock.l_pid == pid;
}

int vmm_root_open(pid_t pid, const char *path, const char *pid_path, struct error *error)
{
    struct stat status;
    AUTO_CLOSE int found = resolve(pid, path, &status, error);
    if (found < 0)
        return -1;
    if (!is_plain_file(&status))
        return error_set(error, "not a regular file with contents");

    struct vmm_user user;
    errno = 0;
    bool is_allowed =
        vmm_user_read(pid, &user) == 0 &&
        (user_may_read(pid, &user, found, &status) || root_started_it_beside(pid, pid_path, found, &status));
    int code = errno_is_transient(errno) ? errno : EACCES;
    vmm_user_deinit(&user);
    if (!is_allowed)
        return error_errno(error, code, "the VMM's user may not read it");

    int fd = open_for_reading(found);
    return fd < 0 ? error_errno(error, errno, "cannot open it") : fd;
}

int vmm_root_connect(pid_t pid, const char *path, struct error *error)
{
    char shown[256];
    TEXT_CLEAN(shown, path);
    struct stat status;
    AUTO_CLOSE int file = resolve(pid, path, &status, error);
    if (file < 0)
        return -1;
    /* Even a connection that carries nothing can start a service, so another user's socket gets none. */
    struct vmm_user user;
    bool is_own = vmm_user_read(pid, &user) == 0 && vmm_user_owns(&user, &status);
    vmm_user_deinit(&user);
    if (!S_ISSOCK(status.st_mode) || !is_own)
        return error_set(error, "%s is not a socket of the VMM's user", shown);

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    TEXT_COPY(address.sun_path, path_of(file).text);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return error_errno(error, errno, "%s", shown);
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.pid != pid)
        return error_set(error, "%s belongs to process %d, not to the VMM (%d)", shown, peer.pid, pid);
    return scope_take_fd(&fd);
}
