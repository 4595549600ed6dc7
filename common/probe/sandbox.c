#include "probe/sandbox.h"

#include <errno.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "perf/counter.h"

#define NO_SUCH_FLAG (1UL << 30)
/* The kernel's fixed number for the first user namespace. */
#define INITIAL_USER_NAMESPACE 0xeffffffdU

static int64_t is_privileged(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, sets) < 0)
        return FACT_UNKNOWN;
    struct stat space;
    if (stat("/proc/self/ns/user", &space) == 0 && space.st_ino != INITIAL_USER_NAMESPACE)
        return false;
    return (sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN)) != 0;
}

/* The kernel checks the flags before any permission, so an error other than EINVAL comes from a filter. */
static bool is_intercepted(void)
{
    const struct perf_event_attr attr = {0};
    return perf_open(&attr, 0, -1, -1, NO_SUCH_FLAG) < 0 && errno != EINVAL;
}

/* systemd's seccomp filters kill the caller by default, so try the call in a child first. */
static bool is_fatal(void)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        is_intercepted();
        _exit(0);
    }
    int status = 0;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS;
}

bool sandbox_examine(struct machine_facts *machine)
{
    machine->privileged = is_privileged();
    machine->seccomp = prctl(PR_GET_SECCOMP) > 0;
    bool fatal = machine->seccomp && is_fatal();
    machine->filtered = fatal || is_intercepted();
    return fatal;
}
