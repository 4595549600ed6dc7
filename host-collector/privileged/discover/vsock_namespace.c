#include "privileged/discover/vsock_namespace.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

#define OWN_NAMESPACE "/proc/thread-self/ns/net"
#define MODE_FILE "/proc/sys/net/vsock/ns_mode"

bool vsock_namespaces_may_exist(void)
{
    struct utsname system;
    return file_exists(MODE_FILE) || (uname(&system) == 0 && strtoul(system.release, NULL, 10) >= 7);
}

/* The file tells of the namespace of the thread that opens it. */
static bool has_global_cids(void)
{
    char mode[16];
    return file_read_line(mode, sizeof mode, MODE_FILE) && text_equal(mode, "global");
}

/* The inode number of the process's namespace; 0 if that is this thread's; UINT64_MAX if it cannot be seen.
 */
static uint64_t foreign_namespace(const char *path)
{
    struct stat own, other;
    if (stat(OWN_NAMESPACE, &own) < 0)
        return errno == ENOENT ? 0 : UINT64_MAX; /* a kernel without network namespaces has no such file */
    if (stat(path, &other) < 0)
        return UINT64_MAX;
    return other.st_ino == own.st_ino ? 0 : other.st_ino;
}

uint64_t vsock_namespace_of(pid_t pid)
{
    char path[64];
    TEXT_FORMAT(path, "/proc/%d/ns/net", pid);
    uint64_t number = vsock_namespaces_may_exist() ? foreign_namespace(path) : 0;
    int home;
    if (!number || !has_global_cids() || vsock_namespace_enter(pid, &home, NULL) < 0)
        return number;
    bool is_shared = has_global_cids();
    vsock_namespace_leave(home);
    return is_shared ? 0 : number;
}

int vsock_namespace_enter(pid_t pid, int *home, struct error *error)
{
    char path[64];
    TEXT_FORMAT(path, "/proc/%d/ns/net", pid);
    *home = -1;
    if (!foreign_namespace(path))
        return 0;
    AUTO_CLOSE int own = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int other = open(path, O_RDONLY | O_CLOEXEC);
    /* Entering our own namespace first shows that there is a way back. */
    if (own < 0 || other < 0 || setns(own, CLONE_NEWNET) < 0 || setns(other, CLONE_NEWNET) < 0)
        return error_errno(error, errno,
                           "the VM is in another network namespace, and entering that takes CAP_SYS_ADMIN");
    *home = scope_take_fd(&own);
    return 0;
}

void vsock_namespace_leave(int home)
{
    if (home < 0)
        return;
    /* Staying would send later dials to the wrong VMs. */
    if (setns(home, CLONE_NEWNET) < 0)
        abort();
    close(home);
}
