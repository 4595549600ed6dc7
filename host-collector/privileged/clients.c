/*
 * Tells whether a connection to /metrics is a guest's. With user networking, the VMM or a helper of it makes
 * an ordinary connection on the host for each of the guest's, and so under its own user.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/backoff.h"
#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/handlers.h"

enum verdict {
    NOT_THE_HOLDER,
    IS_THE_HOLDER,
    CARRIES_A_GUEST,
    NOT_KNOWN, /* for lack of descriptors or memory */
};

/* These serve a guest's network without holding its KVM VM: a QEMU that emulates, or a separate helper. */
static bool is_network_helper(const char *program)
{
    static const char *const starts[] = {"qemu", "passt", "pasta", "slirp", "gvproxy", "vde_"};
    for (size_t i = 0; i < ARRAY_COUNT(starts); i++)
        if (text_after(program, starts[i]))
            return true;
    return false;
}

/* QEMU can be told to change its name, and a helper can be started through a link. */
static bool runs_network_helper(pid_t pid)
{
    char name[64], link[32], path[PATH_MAX] = "";
    TEXT_FORMAT(link, "/proc/%d/exe", pid);
    const char *slash = readlink(link, path, sizeof path - 1) > 0 ? strrchr(path, '/') : NULL;
    return (slash && is_network_helper(slash + 1)) ||
           (file_read_line(name, sizeof name, "/proc/%d/comm", pid) && is_network_helper(name));
}

static enum verdict examine(pid_t pid, uid_t user, const char *socket_link)
{
    char path[32];
    struct stat process;
    TEXT_FORMAT(path, "/proc/%d", pid);
    if (stat(path, &process) < 0 || process.st_uid != user)
        return NOT_THE_HOLDER;
    TEXT_APPEND(path, "/fd");
    AUTO_CLOSEDIR DIR *fds = opendir(path);
    if (!fds && errno_is_transient(errno))
        return NOT_KNOWN;
    bool is_hidden = !fds && errno == EACCES, has_socket = false, has_vm = false;
    for (const struct dirent *fd; fds && !(has_socket && has_vm) && (fd = readdir(fds));) {
        char link[64] = "";
        is_hidden |= readlinkat(dirfd(fds), fd->d_name, link, sizeof link - 1) < 0 && errno == EACCES;
        has_socket |= text_equal(link, socket_link);
        has_vm |= text_equal(link, "anon_inode:kvm-vm");
    }
    if ((has_socket && has_vm) || ((has_socket || is_hidden) && runs_network_helper(pid)))
        return CARRIES_A_GUEST;
    return has_socket ? IS_THE_HOLDER : NOT_THE_HOLDER;
}

int handle_check_client(struct broker_call *call, struct error *error)
{
    char link[64];
    TEXT_FORMAT(link, "socket:[%" PRIu64 "]", call->request.value);
    int_vec pids = {0};
    if (file_list_numbers(&pids, "/proc") < 0)
        return error_errno(error, errno, "cannot list /proc");
    /* A guest that keeps trying must not cost a search each time. */
    pid_t *last = &call->state->last_guest_holder;
    enum verdict verdict = examine(*last, call->request.index, link);
    for (size_t i = pids.count; i-- > 0 && verdict == NOT_THE_HOLDER;) {
        verdict = examine(pids.items[i], call->request.index, link);
        *last = verdict == CARRIES_A_GUEST ? pids.items[i] : *last;
    }
    VEC_FREE(&pids);
    if (verdict == NOT_KNOWN)
        return error_errno(error, EMFILE, "cannot tell whose connection this is");
    return verdict == CARRIES_A_GUEST ? error_set(error, "this connection may be a guest's") : 0;
}
