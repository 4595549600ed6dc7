#include "count/perf/target_events.h"

#include <errno.h>

#include "base/text.h"
#include "tasks/cgroup.h"

static const struct selection_target *info_of(const struct target_events *events)
{
    return counted_target_info(events->target);
}

static struct task_counting *create_task_counting(const struct target_events *events,
                                                  enum inherit_mode inherit, struct event_counts *total)
{
    const struct counting_context *counting = events->target->counting;
    const struct selection_target *info = info_of(events);
    return task_counting_create(&(struct task_counting_options){
        .plan = &counting->plan,
        .part = events->part,
        .inherit = inherit,
        .has_task_events = selection_has_task_events(counting->selection) && info->inherits,
        .keep_initial_open = target_kind_has_ids(info->kind) && inherit == INHERIT_CHILDREN,
        .enable_on_exec = info->kind == TARGET_COMMAND && events->target->starting,
        .total = total,
        .rows = counting->per_process && inherit == INHERIT_THREADS ? &events->target->rows : NULL,
    });
}

static void close_by_cpu(struct target_events *events)
{
    VEC_EACH(counting, &events->by_cpu)
        cpu_counting_close(*counting);
    VEC_FREE(&events->by_cpu);
}

/* Takes the descriptor. */
static bool open_by_cpu(struct target_events *events, int cgroup_fd)
{
    struct cpu_counting *counting =
        cpu_counting_open(&events->target->counting->plan, events->part, cgroup_fd, events->total);
    if (counting)
        VEC_PUSH(&events->by_cpu, counting);
    return counting != NULL;
}

static void open_everything(struct target_events *events)
{
    if (open_by_cpu(events, -1))
        return;
    events->status = perf_status_of_errno(errno);
    TEXT_FORMAT(events->total->note, "counting every CPU %s%s",
                events->status == EVENT_DENIED ? "needs root" : "failed: ",
                events->status == EVENT_DENIED ? "" : perf_explain_errno(errno));
}

void target_events_open(struct target_events *events, struct counted_target *target, enum plan_part part,
                        struct event_counts *total)
{
    *events = (struct target_events){.target = target, .part = part, .total = total};
    bool inherits = info_of(events)->inherits;
    if (info_of(events)->kind == TARGET_ALL)
        open_everything(events);
    else
        events->by_task = create_task_counting(events, inherits ? INHERIT_CHILDREN : INHERIT_THREADS, total);
    if (target->counting->per_process && inherits && target->counting->plan.can_exclude_children)
        events->for_rows = create_task_counting(events, INHERIT_THREADS, NULL);
}

void target_events_close(struct target_events *events)
{
    close_by_cpu(events);
    task_counting_destroy(events->by_task);
    task_counting_destroy(events->for_rows);
    *events = (struct target_events){0};
}

/* Rows are read first, so that their sum does not exceed the total. */
void target_events_collect(struct target_events *events)
{
    if (events->for_rows && !task_counting_collect(events->for_rows))
        TEXT_COPY(events->total->note,
                  "some processes have no row, because the agent is at its limit of descriptors or "
                  "kernel memory; their counts are in the last row");
    if (events->by_task)
        task_counting_collect(events->by_task);
    VEC_EACH(counting, &events->by_cpu)
        cpu_counting_collect(*counting);
}

static bool open_cgroups(struct target_events *events)
{
    const struct cgroup *cgroup = info_of(events)->cgroup;
    if (cgroup->is_root)
        return open_by_cpu(events, -1);
    bool works = cgroup->hierarchy && cgroup->hierarchy->has_perf_event;
    for (size_t i = 0; works && i < cgroup->matches.count; i++) {
        int fd = cgroup_open(cgroup, &cgroup->matches.items[i]);
        works = fd >= 0 && open_by_cpu(events, fd);
    }
    return works;
}

static void replace_cgroups(struct target_events *events)
{
    target_events_collect(events);
    close_by_cpu(events);
    task_counting_destroy(events->by_task);
    events->by_task = NULL;
    bool works = open_cgroups(events);
    events->new_cgroup = works && !events->target->starting;
    if (works)
        return;
    close_by_cpu(events);
    events->by_task = create_task_counting(events, INHERIT_CHILDREN, events->total);
}

static bool takes_whole(const struct target_events *events, const struct tracked_process *process)
{
    return !selection_takes_part(events->target->counting->selection, events->target->index, process->pid);
}

void target_events_catch_up(struct target_events *events)
{
    const struct counted_target *target = events->target;
    if (info_of(events)->cgroup)
        replace_cgroups(events);
    events->new_cgroup = false;
    size_t cursor = 0;
    for (struct tracked_process *process;
         (process = selection_next_process(target->counting->selection, target->index, &cursor));) {
        if (events->by_task && takes_whole(events, process))
            task_counting_join(events->by_task, process, NULL, 0);
        if (events->for_rows && takes_whole(events, process))
            task_counting_join(events->for_rows, process, NULL, 0);
    }
}

static void change_tasks(const struct target_events *events, struct task_counting *tasks,
                         const struct target_change *change)
{
    const struct counted_target *target = events->target;
    uint64_t least_ns = tasks == events->by_task ? target->started_ns : 0;
    if (change->kind == TARGET_JOINED && takes_whole(events, change->process))
        task_counting_join(tasks, change->process, change->parent,
                           target->starting ? 0 : MAX(change->process->changed_ns, least_ns));
    else if (change->kind == TARGET_LEFT)
        task_counting_leave(tasks, change->process);
    else if (change->kind == TARGET_DETACHED)
        task_counting_detach(tasks, change->process, change->certain);
    else if (change->kind == TARGET_THREAD_EVENT)
        task_counting_grow(tasks, change->process);
    else if (change->kind == TARGET_EVENTS_LOST && tasks == events->by_task)
        task_counting_overrun(tasks);
}

void target_events_change(struct target_events *events, const struct target_change *change)
{
    if (!events->target)
        return;
    if (change->kind == TARGET_CGROUPS_REPLACED)
        replace_cgroups(events);
    if (change->kind == TARGET_CPU_ONLINE)
        VEC_EACH(counting, &events->by_cpu)
            cpu_counting_reopen(*counting, change->cpu);
    if (events->by_task)
        change_tasks(events, events->by_task, change);
    if (events->for_rows)
        change_tasks(events, events->for_rows, change);
    if (change->kind == TARGET_JOINED && events->by_task && info_of(events)->cgroup &&
        !events->total->note[0])
        TEXT_COPY(events->total->note,
                  "cgroup events are not available for this cgroup (they need root and the perf_event "
                  "controller), so its processes are counted one by one, and short-lived ones may be missed");
}

uint64_t target_events_work(struct target_events *events, uint64_t deadline_ns)
{
    size_t cursor = 0;
    if (events->new_cgroup &&
        selection_next_process(events->target->counting->selection, events->target->index, &cursor))
        events->total->cause = INCOMPLETE_MISSED;
    events->new_cgroup = false;
    uint64_t due_ns = events->by_task ? task_counting_work(events->by_task, deadline_ns) : COUNTING_IDLE;
    uint64_t rows_due_ns =
        events->for_rows ? task_counting_work(events->for_rows, deadline_ns) : COUNTING_IDLE;
    return MIN(due_ns, rows_due_ns);
}

enum event_status target_events_status(const struct target_events *events)
{
    return events->by_task && events->status == EVENT_COUNTED ? task_counting_status(events->by_task)
                                                              : events->status;
}
