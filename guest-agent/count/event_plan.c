#include "count/event_plan.h"

#include <ctype.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "count/grouping.h"

enum {
    /* Each costs the kernel a kilobyte or so, which no limit of the agent's own memory would catch. */
    DESCRIPTORS_MAX = 262144,
    /* Left for connections and for reading /proc. */
    DESCRIPTORS_SPARE = 128,
};

/* Returns a disabled descriptor on the agent itself, or -1. */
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

/* The kernel checks the right to count kernel mode before it looks for a PMU, so a denial hides an absence.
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
    int64_t paranoid;
    if (support->status != EVENT_DENIED ||
        !file_read_number(&paranoid, "/proc/sys/kernel/perf_event_paranoid"))
        TEXT_COPY(support->detail, perf_explain_errno(code));
    else if (!user_mode_opens)
        TEXT_FORMAT(support->detail, "counting needs root here (kernel.perf_event_paranoid is %d)",
                    (int)paranoid);
    else if (happens_in_kernel_only(&attr))
        TEXT_FORMAT(support->detail,
                    "it happens in kernel mode, which needs root here (kernel.perf_event_paranoid is %d)",
                    (int)paranoid);
    else
        TEXT_FORMAT(
            support->detail,
            "kernel mode needs root here (kernel.perf_event_paranoid is %d); %.100s%su counts user mode "
            "only",
            (int)paranoid, name, text_ends_with(name, "/") ? "" : ":");
}

/* Keeps the attributes that open. Returns the errno of one that does not. */
static int try_encoding(struct plan *plan, struct perf_encoding *encoding)
{
    int code = 0;
    size_t kept = 0;
    for (size_t i = 0; i < encoding->count; i++) {
        struct perf_event_attr attr = encoding->attrs[i];
        /* A clock counts all of a task's time whatever is excluded, and excluding needs fewer rights. */
        if (perf_attr_is_clock(&attr))
            attr.exclude_kernel = 1;
        /* With --local on a host: under a mediated vPMU, an event that counts guests keeps VMs from starting.
         */
        attr.exclude_guest = encoding->hardware;
        int fd = try_open(attr, -1);
        if (fd < 0) {
            code = errno;
            continue;
        }
        encoding->attrs[kept++] = attr;
        /* The first and the last descriptor of a software event patch the kernel's code, which is slow. */
        if (encoding->hardware)
            close(fd);
        else
            VEC_PUSH(&plan->held, fd);
    }
    encoding->count = kept;
    return code;
}

static void add_event(struct plan *plan, const struct event_spec *spec, struct event_support *support)
{
    struct plan_event event = {.asked_group = spec->group};
    struct error error;
    if (perf_encode(spec->name, &event.encoding, &error) < 0) {
        support->unknown = error.code != EACCES;
        support->status = support->unknown ? EVENT_NOT_SUPPORTED : EVENT_DENIED;
        TEXT_COPY(support->detail, error.text);
    } else {
        support->hardware = event.encoding.hardware;
        int code = try_encoding(plan, &event.encoding);
        if (event.encoding.count == 0)
            explain_failure(event.encoding.attrs[0], code, spec->name, support);
    }
    event.status = support->status;
    VEC_PUSH(&plan->events, event);
}

/* A group can open and still never run, as when the NMI watchdog holds a counter that it needs. */
static bool group_works(const struct plan *plan, const struct plan_group *group)
{
    const struct perf_encoding *first = plan_encoding(plan, group, 0);
    int fds[PERF_GROUP_MAX];
    size_t count = 0;
    while (count < group->count &&
           (fds[count] = try_open(plan_encoding(plan, group, count)->attrs[0], count ? fds[0] : -1)) >= 0)
        count++;
    bool works = count > 0 && count == group->count;
    /* On a hybrid CPU the agent may be on the other kind of core. */
    if (works && first->count == 1 && !plan->events.items[group->members[0]].asked_group) {
        struct perf_value value;
        works = ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0) == 0 && perf_read(fds[0], &value) == 0 &&
                value.running_ns > 0;
    }
    while (count > 0)
        close(fds[--count]);
    return works;
}

static void add_groups(struct plan *plan, struct watch_reply *reply)
{
    plan_group_vec wanted = {0};
    grouping_arrange(&plan->events, &wanted);
    VEC_EACH(group, &wanted) {
        if (group->count == 1 || !plan_encoding(plan, group, 0)->hardware || group_works(plan, group)) {
            VEC_PUSH(&plan->groups, *group);
            continue;
        }
        for (size_t i = 0; i < group->count; i++) {
            uint8_t member = group->members[i];
            VEC_PUSH(&plan->groups, ((struct plan_group){{member}, 1}));
            if (plan->events.items[member].asked_group)
                TEXT_COPY(reply->events.items[member].detail,
                          "its group needs more counters than there are, so it is counted by itself");
        }
    }
    VEC_FREE(&wanted);
}

static void learn_limits(struct plan *plan)
{
    struct perf_event_attr threads_only = {.type = PERF_TYPE_SOFTWARE,
                                           .config = PERF_COUNT_SW_DUMMY,
                                           .exclude_kernel = 1,
                                           .inherit = 1,
                                           .inherit_thread = 1};
    plan->can_exclude_children = try_errno(threads_only) != EINVAL;

    char tickless[16];
    plan->clocks_lag = file_read_line(tickless, sizeof tickless, "/sys/devices/system/cpu/nohz_full") &&
                       isdigit((unsigned char)tickless[0]);

    struct rlimit limit = {.rlim_cur = 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    int most = (int)MIN(limit.rlim_cur, DESCRIPTORS_MAX);
    plan->descriptor_limit = most - MIN(DESCRIPTORS_SPARE, most / 4);
}

void plan_init(struct plan *plan, const struct watch *watch, struct watch_reply *reply)
{
    *plan = (struct plan){.asked = watch->events.count};
    learn_limits(plan);
    bool any_opens = false;
    VEC_EACH(spec, &watch->events) {
        struct event_support *support = VEC_ADD(&reply->events);
        add_event(plan, spec, support);
        any_opens |= support->status == EVENT_COUNTED;
    }
    if (!any_opens)
        add_event(plan, &(struct event_spec){.name = "task-clock"}, &(struct event_support){0});
    add_groups(plan, reply);
    grouping_spare_clocks(&plan->events, &plan->groups, &plan->task_groups, &plan->timed);
}

void plan_deinit(struct plan *plan)
{
    VEC_EACH(fd, &plan->held)
        close(*fd);
    VEC_FREE(&plan->held);
    VEC_FREE(&plan->events);
    VEC_FREE(&plan->groups);
    VEC_FREE(&plan->task_groups);
    VEC_FREE(&plan->timed);
}
