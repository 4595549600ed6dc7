#include "privileged/least_privilege.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "perf/counter.h"
#include "perf/tracefs.h"
#include "privileged/discover/vsock_namespace.h"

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

int least_privilege_apply(const struct broker_plan *plan, struct error *error)
{
    uint64_t needed = 0;
    for (enum request_kind kind = 0; kind < REQUEST_KIND_COUNT; kind++)
        needed |= plan->allows[kind] ? request_capabilities(kind) : 0;
    /* Where tracefs is not mounted, mounting it takes CAP_SYS_ADMIN. */
    if (needed & CAPABILITY(CAP_PERFMON))
        perf_tracefs_keep_open();
    bool enters_namespaces = plan->allows[REQUEST_DIAL_VM] && vsock_namespaces_may_exist();
    return capabilities_keep(
        needed | (enters_namespaces || needs_sys_admin(needed) ? CAPABILITY(CAP_SYS_ADMIN) : 0), error);
}
