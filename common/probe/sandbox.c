#include "probe/sandbox.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "perf/counter.h"
#include "privileges/capability.h"

#define NO_SUCH_FLAG (1UL << 30)
/* The kernel's fixed number for the first user namespace. */
#define INITIAL_USER_NAMESPACE 0xeffffffdU

/* Debian's and Ubuntu's levels of perf_event_paranoid above 2 apply to CAP_PERFMON too. */
static bool is_privileged(int64_t paranoid)
{
    struct stat space;
    if (stat("/proc/self/ns/user", &space) == 0 && space.st_ino != INITIAL_USER_NAMESPACE)
        return false;
    uint64_t held = capabilities_held();
    return held & CAPABILITY(CAP_SYS_ADMIN) ||
           (held & CAPABILITY(CAP_PERFMON) && paranoid != FACT_UNKNOWN && paranoid <= 2);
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
    machine->privileged = is_privileged(machine->paranoid);
    machine->seccomp = prctl(PR_GET_SECCOMP) > 0;
    bool fatal = machine->seccomp && is_fatal();
    machine->filtered = fatal || is_intercepted();
    return fatal;
}
