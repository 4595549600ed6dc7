#include "privileged/least_privilege.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "perf/counter.h"
#include "perf/tracefs.h"
#include "privileged/discover/vsock_namespace.h"
#include "privileges/confine.h"

/* In a child, so that this process keeps its capabilities, and survives a seccomp filter that kills. */
static bool can_open_events_with(uint64_t capabilities)
{
    pid_t child = fork();
    if (child == 0) {
        const struct perf_event_attr attr = {
            .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .disabled = 1};
        _exit(capabilities_keep(capabilities, NULL) < 0 || perf_open(&attr, 0, -1, -1, 0) < 0);
    }
    int status;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

static bool needs_sys_admin(uint64_t needed)
{
    uint64_t replaceable = needed & (CAPABILITY(CAP_PERFMON) | CAPABILITY(CAP_BPF)),
             held = capabilities_held();
    if (!replaceable || !(held & CAPABILITY(CAP_SYS_ADMIN)))
        return false;
    if (replaceable & ~held)
        return true;
    int64_t paranoid;
    if (file_read_number(&paranoid, "/proc/sys/kernel/perf_event_paranoid") && paranoid <= 2)
        return false;
    return !can_open_events_with(needed);
}

/* It can start no program, trace no process, load no module and mount nothing. */
static int filter_system_calls(const struct broker_plan *plan, struct error *error)
{
    char calls[1024] =
        "read pread64 write writev lseek open openat openat2 close fcntl dup dup2 dup3 ioctl getdents64 "
        "stat fstat newfstatat statx statfs access faccessat faccessat2 readlink readlinkat "
        "inotify_init1 inotify_add_watch kcmp syslog uname getrandom "
        "socket socketpair bind connect shutdown getsockopt setsockopt sendmsg sendto recvmsg recvfrom poll "
        "ppoll clone wait4 exit futex rseq set_robust_list mprotect rt_sigaction rt_sigprocmask "
        "restart_syscall "
        "nanosleep clock_nanosleep sched_yield sched_getaffinity sched_setaffinity getcpu prlimit64 prctl "
        "getpid gettid getuid geteuid capget tgkill";
    uint64_t held = capabilities_held();
    if (plan->allows[REQUEST_SCAN])
        TEXT_APPEND(calls, " perf_event_open bpf memfd_create");
    else if (plan->allows[REQUEST_PROBE_HOST])
        TEXT_APPEND(calls, " perf_event_open");
    if (plan->allows[REQUEST_DIAL_VM] && held & CAPABILITY(CAP_SYS_ADMIN))
        TEXT_APPEND(calls, " setns");
    if (plan->allows[REQUEST_OUTPUT_STEP])
        TEXT_APPEND(calls, " renameat renameat2 unlinkat");
    if (plan->allows[REQUEST_ADD_HISTORY_FILE])
        TEXT_APPEND(calls, " unlinkat fchmod fchown fstatfs fsync");
    if (plan->allows[REQUEST_STOP_COMMAND])
        TEXT_APPEND(calls, " kill");
    return confine_system_calls(calls, error);
}

int least_privilege_apply(const struct broker_plan *plan, struct error *error)
{
    uint64_t needed = 0;
    for (enum request_kind kind = 0; kind < REQUEST_KIND_COUNT; kind++)
        needed |= plan->allows[kind] ? request_capabilities(kind) : 0;
    /* Where tracefs is not mounted, mounting it takes CAP_SYS_ADMIN. */
    if (needed & CAPABILITY(CAP_PERFMON))
        perf_tracefs_keep_open();
    bool enters_namespaces = plan->allows[REQUEST_DIAL_VM] && vsock_namespaces_may_exist();
    if (enters_namespaces || needs_sys_admin(needed))
        needed |= CAPABILITY(CAP_SYS_ADMIN);
    return capabilities_keep(needed, error) < 0 ? -1 : filter_system_calls(plan, error);
}
