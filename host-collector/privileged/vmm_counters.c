#include "privileged/vmm_counters.h"

#include <errno.h>
#include <sys/ioctl.h>

#include "perf/counter.h"
#include "perf/tracefs.h"
#include "privileged/mediated.h"
#include "privileged/vmm_threads.h"
#include "probe/capacity.h"

/*
 * KVM backs a guest's counters with pinned events, which always go before these: so none is pinned, whatever
 * was asked. Host mode is the whole less guest mode, because on some Intel kernels an event that excludes the
 * guest counts it all the same.
 */
size_t host_counter_attributes(const struct perf_event_attr *event, bool hardware, bool mediated,
                               struct perf_event_attr members[2])
{
    members[0] = *event;
    members[0].pinned = members[0].exclusive = 0;
    members[0].inherit = 1;
    members[0].read_format = PERF_READ_TIMES | PERF_FORMAT_GROUP;
    members[0].exclude_host = 0;
    members[0].exclude_guest = hardware && mediated;
    if (!hardware || mediated)
        return 1;
    members[1] = members[0];
    members[1].exclude_host = 1;
    return 2;
}

int handle_probe_host_counters(struct broker_call *call, struct error *error)
{
    (void)error;
    struct host_counters counters = capacity_of_host(!host_vpmu_is_mediated());
    byte_vec_append(&call->reply.data, &counters, sizeof counters);
    return 0;
}

/* An event that only one counter can count, such as ref-cycles on Intel, cannot be in one group twice. */
static int open_members(struct broker_call *call, struct perf_event_attr members[2], size_t count,
                        uint32_t *are_apart)
{
    pid_t tid = (pid_t)call->request.tid;
    members[0].disabled = 1; /* until the group is complete, so that its members cover the same time */
    int leader = perf_open(&members[0], tid, -1, -1, 0);
    if (reply_with_fd(call, leader) < 0)
        return -1;
    if (count == 2) {
        int fd = *are_apart ? -1 : perf_open(&members[1], tid, -1, leader, 0);
        *are_apart |= fd < 0 && errno == EINVAL;
        if (reply_with_fd(call, *are_apart ? perf_open(&members[1], tid, -1, -1, 0) : fd) < 0)
            return -1;
    }
    return ioctl(leader, PERF_EVENT_IOC_ENABLE, 0);
}

int handle_open_host_event(struct broker_call *call, struct error *error)
{
    const struct broker_plan *plan = call->state->plan;
    if (call->request.index >= plan->host_events.count)
        return refuse_unplanned(error);
    const struct host_event *event = &plan->host_events.items[call->request.index];
    if (event->refusal)
        return error_errno(error, event->refusal, "%s", event->name);
    if (vmm_threads_check_tid(call, error) < 0)
        return -1;

    bool mediated = host_vpmu_is_mediated();
    uint32_t are_apart = 0;
    for (size_t pmu = 0; pmu < event->encoding.count; pmu++) {
        struct perf_event_attr members[2];
        size_t count =
            host_counter_attributes(&event->encoding.attrs[pmu], event->encoding.hardware, mediated, members);
        if (open_members(call, members, call->request.value ? 1 : count, &are_apart) < 0)
            return error_errno(error, errno, "%s", event->name);
    }
    byte_vec_append(&call->reply.data, &are_apart, sizeof are_apart);
    return 0;
}

int handle_open_task_clock(struct broker_call *call, struct error *error)
{
    if (vmm_threads_check_tid(call, error) < 0)
        return -1;
    /* A clock counts all of a thread's time whatever is excluded, and excluding takes fewer privileges. */
    const struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                         .config = PERF_COUNT_SW_TASK_CLOCK,
                                         .read_format = PERF_READ_TIMES,
                                         .exclude_kernel = 1};
    int fd = perf_open(&attr, (pid_t)call->request.tid, -1, -1, 0);
    return fd < 0 ? error_errno(error, errno, "cannot open task-clock") : reply_with_fd(call, fd);
}

int handle_open_exit_counter(struct broker_call *call, struct error *error)
{
    uint64_t *id = &call->state->exit_tracepoint;
    if (vmm_threads_check_tid(call, error) < 0 ||
        (!*id && perf_tracepoint_id("kvm", "kvm_exit", id, error) < 0))
        return -1;
    struct perf_event_attr attr = {
        .type = PERF_TYPE_TRACEPOINT,
        .config = *id,
        .read_format = PERF_READ_TIMES,
        .inherit = 1,
        .inherit_thread = 1,
    };
    int fd = perf_open(&attr, (pid_t)call->request.tid, -1, -1, 0);
    if (fd < 0 && errno == EINVAL) {
        attr.inherit_thread = 0; /* before Linux 5.13 */
        fd = perf_open(&attr, (pid_t)call->request.tid, -1, -1, 0);
    }
    return fd < 0 ? error_errno(error, errno, "cannot open kvm:kvm_exit") : reply_with_fd(call, fd);
}
