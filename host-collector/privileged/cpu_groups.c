#include "privileged/cpu_groups.h"

#include <errno.h>
#include <sys/ioctl.h>

#include "base/scope.h"
#include "perf/counter.h"
#include "privileged/mediated.h"

/*
 * KVM backs a guest's counters with pinned events, which always go before these: so none is pinned, whatever
 * was asked. Host mode is the whole less guest mode, because on some Intel kernels an event that excludes the
 * guest counts it all the same.
 *
 * With the mediated vPMU, a guest has the whole PMU while it runs, and loses nothing to a pinned event. There
 * a group is off in guest mode, so its clock could not show whether it has had to take turns.
 */
size_t host_counter_attributes(const struct perf_event_attr *event, bool hardware, bool mediated,
                               struct perf_event_attr members[GROUP_MEMBERS_MAX])
{
    members[0] = *event;
    members[0].exclusive = members[0].exclude_host = 0;
    members[0].pinned = members[0].exclude_guest = hardware && mediated;
    if (!hardware || mediated)
        return 1;
    members[1] = members[0];
    members[1].exclude_host = 1;
    return 2;
}

/* Unlike cpu-clock, task-clock has the time of perf's own context, and so loses none when perf reschedules.
 */
int cpu_groups_open_clock(int cpu, int leader)
{
    const struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK};
    return perf_open(&attr, -1, cpu, leader, 0);
}

void cpu_group_close(struct cpu_group *group)
{
    VEC_EACH(fd, &group->fds) {
        /* A BPF map lets go of an event only after a grace period. */
        if (*fd >= 0)
            ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
        scope_close(fd);
    }
    VEC_FREE(&group->fds);
}

/* Which of an event's counters a group holds. */
struct group_request {
    const struct perf_encoding *encoding;
    bool is_mediated;
    size_t first_member;
};

/* On a hybrid CPU, only one of the encodings opens. Fails with errno set. */
static int open_on_cpu(const struct group_request *request, const struct cpu_group *group, int cpu, int *fds)
{
    struct perf_event_attr members[GROUP_MEMBERS_MAX];
    for (size_t pmu = 0; fds[0] < 0 && pmu < request->encoding->count; pmu++) {
        host_counter_attributes(&request->encoding->attrs[pmu], request->encoding->hardware,
                                request->is_mediated, members);
        members[request->first_member].disabled = 1; /* until the group is complete */
        fds[0] = perf_open(&members[request->first_member], -1, cpu, -1, 0);
    }
    if (fds[0] < 0 || (group->members == 2 && (fds[1] = perf_open(&members[1], -1, cpu, fds[0], 0)) < 0) ||
        (group->has_clock && (fds[GROUP_MEMBERS_MAX] = cpu_groups_open_clock(cpu, fds[0])) < 0))
        return -1;
    return ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0);
}

/* Returns an errno value. A CPU of another kind may lack the event, and its time is then time that was
 * missed. */
static int add_group(cpu_group_vec *groups, struct group_request request, size_t members, const int_vec *cpus)
{
    struct cpu_group group = {.members = members,
                              .has_clock = request.encoding->hardware && !request.is_mediated};
    int failure = groups->count < HOST_EVENT_GROUPS_MAX ? 0 : E2BIG;
    size_t opened = 0;
    VEC_RESERVE(&group.fds, cpus->count * GROUP_COUNTERS);
    for (size_t i = 0; i < cpus->count * GROUP_COUNTERS; i++)
        VEC_PUSH(&group.fds, -1);
    for (size_t i = 0; i < cpus->count && !failure; i++) {
        int *fds = &group.fds.items[i * GROUP_COUNTERS];
        if (open_on_cpu(&request, &group, cpus->items[i], fds) == 0)
            opened++;
        else if (fds[0] >= 0 || errno != ENOENT)
            failure = errno;
    }
    failure = failure || opened ? failure : ENOENT;
    if (failure)
        cpu_group_close(&group);
    else
        VEC_PUSH(groups, group);
    return failure;
}

struct host_event_groups cpu_groups_open(cpu_group_vec *groups, const struct host_event *event,
                                         bool is_unsplit, const int_vec *cpus)
{
    struct group_request request = {&event->encoding, host_vpmu_is_mediated(), 0};
    struct host_event_groups opened = {.first = (uint32_t)groups->count, .groups = 1};
    opened.counters = event->encoding.hardware && !request.is_mediated && !is_unsplit ? 2 : 1;
    opened.failure = event->refusal ? event->refusal : add_group(groups, request, opened.counters, cpus);
    if (opened.failure != EINVAL || opened.counters == 1)
        return opened;
    /* An event that only one counter can count, such as ref-cycles on Intel, cannot be in one group twice. */
    opened.groups = 2;
    opened.failure = add_group(groups, request, 1, cpus);
    request.first_member = 1;
    if (!opened.failure && (opened.failure = add_group(groups, request, 1, cpus)))
        cpu_group_close(&groups->items[--groups->count]);
    return opened;
}
