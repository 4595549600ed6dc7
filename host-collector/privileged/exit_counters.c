#include "privileged/exit_counters.h"

#include <sys/utsname.h>

#include "base/file.h"
#include "base/text.h"
#include "perf/counter.h"
#include "perf/tracefs.h"
#include "privileged/handlers.h"

/*
 * Linux 5.10 does not count emulated instructions. In 6.1, software events have a context and a mutex of
 * their own. In 6.12, KVM defers the work (commit 68fb4757e867). Vendors' kernels in between have mixed
 * backports.
 */
bool exit_counters_are_safe(const char *machine, const char *release)
{
    char *rest;
    unsigned long major = strtoul(release, &rest, 10), minor = *rest ? strtoul(rest + 1, NULL, 10) : 0;
    return text_equal(machine, "aarch64") || (major == 5 && minor == 10) ||
           (major == 6 && (minor == 1 || minor >= 12)) || major > 6;
}

static int open_counter(uint64_t id, pid_t tid)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_TRACEPOINT,
        .config = id,
        .read_format = PERF_READ_TIMES,
        .inherit = 1,
        .inherit_thread = 1,
    };
    int fd = perf_open(&attr, tid, -1, -1, 0);
    attr.inherit_thread = 0; /* before Linux 5.13 */
    return fd < 0 && errno == EINVAL ? perf_open(&attr, tid, -1, -1, 0) : fd;
}

/* The threads are listed once, before any is opened: one that comes later inherits, and would count twice. */
int handle_open_exit_counters(struct broker_call *call, struct error *error)
{
    struct utsname system;
    if (uname(&system) < 0 || !exit_counters_are_safe(system.machine, system.release))
        return error_set(error, "without BPF that takes perf events on the vCPU threads, which are not known "
                                "to be safe on this kernel");
    uint64_t *id = &call->state->exit_tracepoint;
    if (!*id && perf_tracepoint_id("kvm", "kvm_exit", id, error) < 0)
        return -1;
    int_vec tids = {0};
    int code = file_list_numbers(&tids, "/proc/%u/task", call->request.pid) < 0 ? errno : 0;
    for (size_t i = 0; i < tids.count && !code; i++)
        if (reply_with_fd(call, open_counter(*id, tids.items[i])) < 0 && errno != ESRCH)
            code = errno;
    VEC_FREE(&tids);
    return code ? error_errno(error, code == ENOENT ? ESRCH : code, "cannot open kvm:kvm_exit") : 0;
}
