#include "count/target/event_plan.h"

#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "count/target/grouping.h"
#include "perf/late_close.h"
#include "system/pmu_counters.h"

enum {
    /* Each costs about a kilobyte of kernel memory, which no limit on the agent's own memory covers. */
    DESCRIPTORS_MAX = 262144,
    /* Reserved for connections and for reading /proc. */
    DESCRIPTORS_SPARE = 128,
};

/* Opens a disabled event on the agent itself. Returns its descriptor, or -1. */
static int try_open(struct perf_event_attr attr, int leader)
{
    attr.disabled = leader < 0;
    attr.read_format = PERF_READ_TIMES;
    return perf_open(&attr, 0, -1, leader, 0);
}

static int try_errno(struct perf_event_attr attr)
{
    AUTO_CLOSE int fd = try_open(attr, -1);
    return fd < 0 ? errno : 0;
}

static bool happens_in_kernel_only(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_TRACEPOINT ||
           (attr->type == PERF_TYPE_SOFTWARE &&
            (attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES || attr->config == PERF_COUNT_SW_CPU_MIGRATIONS ||
             attr->config == PERF_COUNT_SW_CGROUP_SWITCHES));
}

/*
 * The kernel checks for the privilege to count kernel mode before it looks for a PMU, so a permission error
 * can hide that the event does not exist.
 */
static void explain_failure(struct perf_event_attr attr, int code, const char *name,
                            struct event_support *support)
{
    bool user_mode_opens = false;
    if (perf_status_of_errno(code) == EVENT_DENIED && !attr.exclude_kernel && !attr.exclude_user) {
        attr.exclude_kernel = attr.exclude_hv = 1;
        int user_code = try_errno(attr);
        user_mode_opens = user_code == 0;
        code = user_code == ENOENT ? user_code : code;
    }
    support->status = perf_status_of_errno(code);
    support->has_own_cause = code == ENXIO;
    int64_t paranoid;
    if (support->status != EVENT_DENIED ||
        !file_read_number(&paranoid, "/proc/sys/kernel/perf_event_paranoid"))
        TEXT_COPY(support->detail, perf_explain_errno(code));
    else if (!user_mode_opens)
        TEXT_FORMAT(support->detail, "counting needs root here (kernel.perf_event_paranoid is %d)",
                    (int)paranoid);
    else if (happens_in_kernel_only(&attr))
        TEXT_FORMAT(support->detail,
                    "the event occurs in kernel mode, and counting that needs root here "
                    "(kernel.perf_event_paranoid is %d)",
                    (int)paranoid);
    else
        TEXT_FORMAT(support->detail,
                    "counting kernel mode needs root here (kernel.perf_event_paranoid is %d); %.100s%su "
                    "counts user mode "
                    "only",
                    (int)paranoid, name, text_ends_with(name, "/") ? "" : ":");
}

/* Intel's topdown-* events open only in a group that `slots` leads. */
static int try_in_group(const struct event_plan *plan, struct perf_event_attr attr, uint32_t group)
{
    VEC_EACH(first, &plan->events) {
        if (first->requested_group != group || first->status != EVENT_COUNTED)
            continue;
        AUTO_CLOSE int leader = try_open(first->encoding.attrs[0], -1);
        return leader < 0 ? -1 : try_open(attr, leader);
    }
    return -1;
}

/* Keeps only the attributes that can be opened. Returns the errno of one that could not, or 0. */
static int try_encoding(struct event_plan *plan, struct perf_encoding *encoding, uint32_t group)
{
    int code = 0;
    size_t kept = 0;
    for (size_t i = 0; i < encoding->count; i++) {
        struct perf_event_attr attr = encoding->attrs[i];
        /*
         * A clock event counts all of a task's time regardless of exclude_kernel, and setting that needs
         * fewer privileges.
         */
        if (perf_attr_is_clock(&attr))
            attr.exclude_kernel = 1;
        /*
         * For --local on a host: with a mediated vPMU, an event that counts guest mode prevents VMs from
         * starting.
         */
        attr.exclude_guest = encoding->hardware;
        int fd = try_open(attr, -1);
        if (fd < 0 && errno == EINVAL && group)
            fd = try_in_group(plan, attr, group);
        if (fd < 0) {
            code = errno;
            continue;
        }
        encoding->attrs[kept++] = attr;
        /*
         * Opening the first and closing the last descriptor of a software event patches kernel code, which is
         * slow.
         */
        if (encoding->hardware)
            close(fd);
        else
            VEC_PUSH(&plan->keepalive_fds, fd);
    }
    encoding->count = kept;
    return code;
}

static void add_event(struct event_plan *plan, const struct event_spec *spec, struct event_support *support)
{
    struct plan_event event = {.requested_group = spec->group};
    struct error error;
    if (perf_encode(spec->name, &event.encoding, &error) < 0) {
        support->unknown = error.code != EACCES;
        support->status = support->unknown ? EVENT_NOT_SUPPORTED : EVENT_DENIED;
        TEXT_COPY(support->detail, error.text);
    } else {
        support->hardware = event.encoding.hardware;
        support->model_specific = event.encoding.model_specific;
        support->unit = event.encoding.unit;
        int code = try_encoding(plan, &event.encoding, spec->group);
        if (event.encoding.count == 0)
            explain_failure(event.encoding.attrs[0], code, spec->name, support);
    }
    event.status = support->status;
    plan->hardware_count += event.status == EVENT_COUNTED && event.encoding.hardware;
    VEC_PUSH(&plan->events, event);
}

/*
 * A group can be opened and still never be scheduled, for example when the NMI watchdog holds a counter that
 * it needs.
 */
bool event_plan_group_works(const struct event_plan *plan, const struct plan_group *group)
{
    const struct perf_encoding *first = plan_encoding(plan, group, 0);
    int fds[PERF_GROUP_MAX];
    size_t count = 0;
    while (count < group->count &&
           (fds[count] = try_open(plan_encoding(plan, group, count)->attrs[0], count ? fds[0] : -1)) >= 0)
        count++;
    bool works = count > 0 && count == group->count;
    /* Skip this on a hybrid CPU, where the agent may be running on the other type of core, and where
     * it would take counters from the agent's other events. */
    if (works && first->count == 1 && !pmu_counters_are_crowded((int)count) &&
        !plan->events.items[group->events[0]].requested_group) {
        struct perf_value value;
        works = ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0) == 0 && perf_read(fds[0], &value) == 0 &&
                value.running_ns > 0;
    }
    while (count > 0)
        close(fds[--count]);
    return works;
}

static void add_groups(struct event_plan *plan, struct watch_reply *reply)
{
    plan_group_vec wanted = {0};
    grouping_arrange(&plan->events, &wanted);
    VEC_EACH(group, &wanted) {
        if (group->count == 1 || !plan_encoding(plan, group, 0)->hardware ||
            event_plan_group_works(plan, group)) {
            VEC_PUSH(&plan->groups, *group);
            continue;
        }
        for (size_t i = 0; i < group->count; i++) {
            uint8_t index = group->events[i];
            VEC_PUSH(&plan->groups, ((struct plan_group){{index}, 1}));
            if (plan->events.items[index].requested_group)
                TEXT_COPY(reply->events.items[index].detail,
                          "its group needs more counters than the PMU has, so it is counted separately");
        }
    }
    VEC_FREE(&wanted);
}

static void probe_limits(struct event_plan *plan)
{
    struct perf_event_attr threads_only = {.type = PERF_TYPE_SOFTWARE,
                                           .config = PERF_COUNT_SW_DUMMY,
                                           .exclude_kernel = 1,
                                           .inherit = 1,
                                           .inherit_thread = 1};
    plan->can_exclude_children = try_errno(threads_only) != EINVAL;

    plan->clocks_lag = proc_has_tickless_cpus();

    struct rlimit limit = {.rlim_cur = 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    int most = (int)MIN(limit.rlim_cur, DESCRIPTORS_MAX);
    plan->descriptor_limit = most - MIN(DESCRIPTORS_SPARE, most / 4);
}

void event_plan_init(struct event_plan *plan, const struct watch *watch, struct watch_reply *reply)
{
    *plan = (struct event_plan){.requested_count = watch->events.count};
    probe_limits(plan);
    bool any_opens = false;
    VEC_EACH(spec, &watch->events) {
        struct event_support *support = VEC_ADD(&reply->events);
        add_event(plan, spec, support);
        any_opens |= support->status == EVENT_COUNTED;
    }
    if (!any_opens)
        add_event(plan, &(struct event_spec){.name = "task-clock"}, &(struct event_support){0});
    add_groups(plan, reply);
    grouping_drop_task_clocks(&plan->events, &plan->groups, &plan->task_groups, &plan->derived_clocks);
}

void event_plan_regroup(struct event_plan *plan, plan_group_vec groups)
{
    VEC_FREE(&plan->groups);
    plan->groups = groups;
    if (groups.count == 0) {
        add_event(plan, &(struct event_spec){.name = "task-clock"}, &(struct event_support){0});
        grouping_arrange(&plan->events, &plan->groups);
    }
    plan->task_groups.count = plan->derived_clocks.count = plan->hardware_count = 0;
    grouping_drop_task_clocks(&plan->events, &plan->groups, &plan->task_groups, &plan->derived_clocks);
    VEC_EACH(event, &plan->events)
        plan->hardware_count += event->status == EVENT_COUNTED && event->encoding.hardware;
}

void event_plan_deinit(struct event_plan *plan)
{
    pmu_counters_take(-plan->counters_taken);
    late_close(&plan->keepalive_fds);
    VEC_FREE(&plan->events);
    VEC_FREE(&plan->groups);
    VEC_FREE(&plan->task_groups);
    VEC_FREE(&plan->derived_clocks);
}

bool event_plan_count_switches(struct event_plan *plan)
{
    for (size_t i = 0; i < plan->events.count; i++) {
        const struct perf_event_attr *attr = &plan->events.items[i].encoding.attrs[0];
        plan->switches_event = i;
        if (plan->events.items[i].status == EVENT_COUNTED && attr->type == PERF_TYPE_SOFTWARE &&
            attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES && !attr->exclude_kernel)
            return true;
    }
    struct event_support support = {0};
    plan->switches_event = plan->events.count;
    add_event(plan, &(struct event_spec){.name = "context-switches"}, &support);
    if (support.status != EVENT_COUNTED)
        return false;
    /* The software events are one group, and the first. */
    plan_group_vec groups = {0};
    struct plan_group software = {0};
    VEC_EACH(group, &plan->groups)
        if (plan_encoding(plan, group, 0)->attrs[0].type == PERF_TYPE_SOFTWARE)
            software = *group;
    software.events[software.count++] = (uint8_t)plan->switches_event;
    VEC_PUSH(&groups, software);
    VEC_EACH(group, &plan->groups)
        if (plan_encoding(plan, group, 0)->attrs[0].type != PERF_TYPE_SOFTWARE)
            VEC_PUSH(&groups, *group);
    event_plan_regroup(plan, groups);
    return true;
}
