/* Counts a target with perf events of its own: per CPU for cgroups and the whole machine, and otherwise per
 * task. */
#include <errno.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/scope.h"
#include "count/perf/counter_set.h"
#include "count/perf/cpu_counting.h"
#include "count/perf/kernel_memory.h"
#include "count/perf/own_cost.h"
#include "count/perf/task_counting.h"
#include "count/target/counted_target.h"
#include "count/times/schedstat.h"

struct perf_target {
    struct counted_target *target;
    /* At most one of these two fills the total. */
    VEC(struct cpu_counting *) by_cpu;
    struct task_counting *by_task;
    /* Inherited counts cannot be split by process, so the rows of such a target need separate counters. */
    struct task_counting *for_rows;
    struct event_counts delta;
    struct schedstat_meter schedstat;
    uint64_t first_steal_ns;
    enum event_status status; /* of all its events, if nothing could be opened */
    bool new_cgroup;          /* processes ran in the cgroup before its counters were opened */
    long last_pid; /* The machine's newest pid at the last reading. Only used without task events. */
};

static const struct selection_target *info_of(const struct perf_target *perf)
{
    return counted_target_info(perf->target);
}

static bool has_fixed_pids(const struct perf_target *perf)
{
    return target_kind_has_ids(info_of(perf)->kind);
}

static bool has_task_events(const struct perf_target *perf)
{
    return selection_has_task_events(perf->target->counting->selection);
}

static struct task_counting *create_task_counting(struct perf_target *perf, enum inherit_mode inherit,
                                                  struct event_counts *total)
{
    const struct counting_context *counting = perf->target->counting;
    return task_counting_create(&(struct task_counting_options){
        .plan = &counting->plan,
        .inherit = inherit,
        .has_task_events = has_task_events(perf) && info_of(perf)->inherits,
        .keep_initial_open = has_fixed_pids(perf) && inherit == INHERIT_CHILDREN,
        .enable_on_exec = info_of(perf)->kind == TARGET_COMMAND,
        .total = total,
        .rows = counting->per_process && inherit == INHERIT_THREADS ? &perf->target->rows : NULL,
    });
}

static void close_by_cpu(struct perf_target *perf)
{
    VEC_EACH(counting, &perf->by_cpu)
        cpu_counting_close(*counting);
    VEC_FREE(&perf->by_cpu);
}

/* Takes the descriptor. */
static bool open_by_cpu(struct perf_target *perf, int cgroup_fd)
{
    struct cpu_counting *counting =
        cpu_counting_open(&perf->target->counting->plan, cgroup_fd, &perf->target->total);
    if (counting)
        VEC_PUSH(&perf->by_cpu, counting);
    return counting != NULL;
}

static void open_everything(struct perf_target *perf)
{
    if (open_by_cpu(perf, -1))
        return;
    perf->status = perf_status_of_errno(errno);
    TEXT_FORMAT(perf->target->total.note, "counting every CPU %s%s",
                perf->status == EVENT_DENIED ? "needs root" : "failed: ",
                perf->status == EVENT_DENIED ? "" : perf_explain_errno(errno));
}

static void *create(struct counted_target *target)
{
    const struct counting_context *counting = target->counting;
    struct perf_target *perf = NEW(struct perf_target);
    perf->target = target;
    perf->first_steal_ns = counting->times.steal_ns;
    event_counts_init(&perf->delta, &counting->plan);
    bool can_split = counting->plan.can_exclude_children, inherits = info_of(perf)->inherits;
    if (info_of(perf)->kind == TARGET_ALL)
        open_everything(perf);
    else
        perf->by_task =
            create_task_counting(perf, inherits ? INHERIT_CHILDREN : INHERIT_THREADS, &target->total);
    if (counting->per_process && inherits && can_split)
        perf->for_rows = create_task_counting(perf, INHERIT_THREADS, NULL);

    if (!can_split && (counting->per_process || info_of(perf)->kind == TARGET_TOP))
        TEXT_FORMAT(target->total.note, "before Linux 5.13, a process's children are counted with it%s",
                    counting->per_process ? ", so no process has a row of its own" : "");
    else if (!has_task_events(perf) && !has_fixed_pids(perf) && perf->by_task)
        TEXT_COPY(target->total.note, "without root, new processes are found by scanning /proc four times a "
                                      "second, so short-lived ones are missed");
    return perf;
}

static void destroy(void *state)
{
    struct perf_target *perf = state;
    close_by_cpu(perf);
    task_counting_destroy(perf->by_task);
    task_counting_destroy(perf->for_rows);
    event_counts_deinit(&perf->delta);
    schedstat_meter_deinit(&perf->schedstat);
    free(perf);
}

static void join(void *state, struct tracked_process *process, const struct tracked_process *parent)
{
    struct perf_target *perf = state;
    struct counted_target *target = perf->target;
    if (perf->by_task)
        task_counting_join(perf->by_task, process, parent,
                           target->starting ? 0 : MAX(process->changed_ns, target->started_ns));
    if (perf->by_task && info_of(perf)->cgroup && !target->total.note[0])
        TEXT_COPY(target->total.note,
                  "cgroup events are not available for this cgroup (they need root and the perf_event "
                  "controller), so its processes are counted one by one, and short-lived ones may be missed");
    if (perf->for_rows)
        task_counting_join(perf->for_rows, process, parent, target->starting ? 0 : process->changed_ns);
}

static void leave(void *state, struct tracked_process *process)
{
    struct perf_target *perf = state;
    if (perf->by_task)
        task_counting_leave(perf->by_task, process);
    if (perf->for_rows)
        task_counting_leave(perf->for_rows, process);
}

static void detach(void *state, struct tracked_process *process, bool certain)
{
    struct perf_target *perf = state;
    if (perf->by_task)
        task_counting_detach(perf->by_task, process, certain);
    if (perf->for_rows)
        task_counting_detach(perf->for_rows, process, certain);
}

static void add_thread(void *state, struct counted_thread *thread)
{
    struct perf_target *perf = state;
    struct counted_target *target = perf->target;
    const struct event_plan *plan = &target->counting->plan;
    errno = EMFILE;
    if (kernel_memory_reserve(plan, 1) &&
        !(thread->method_state =
              counter_set_open(plan, &(struct counter_scope){.task = thread->tid, .cpu = -1})))
        kernel_memory_reserve(plan, -1);
    if (thread->method_state) {
        target->thread_rows.late |= thread->is_new;
        return;
    }
    if (thread->in_total)
        perf->status = perf_status_of_errno(errno);
    else if (errno != ESRCH)
        TEXT_FORMAT(target->total.note, "some threads have no row (%s); their counts are in the last row",
                    perf_explain_errno(errno));
    if (thread->row)
        thread->row->dropped = true;
}

static void collect_thread(struct perf_target *perf, struct counted_thread *thread)
{
    if (!thread->method_state)
        return;
    event_counts_clear(&perf->delta);
    if (!counter_set_collect(thread->method_state, &perf->target->counting->plan, &perf->delta) &&
        thread->in_total)
        perf->target->total.cause = INCOMPLETE_READ_FAILED;
    if (thread->in_total)
        event_counts_add(&perf->target->total, &perf->delta);
    if (thread->row)
        event_counts_add(&thread->row->counts, &perf->delta);
}

static void remove_thread(void *state, struct counted_thread *thread, bool from_event)
{
    (void)from_event;
    struct perf_target *perf = state;
    collect_thread(perf, thread);
    if (thread->method_state)
        kernel_memory_reserve(&perf->target->counting->plan, -1);
    counter_set_close(thread->method_state);
}

/* Rows are read first, so that their sum does not exceed the total. */
static void collect_counts(struct perf_target *perf)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&perf->target->threads, &cursor));)
        collect_thread(perf, entry->value);
    if (perf->for_rows && !task_counting_collect(perf->for_rows))
        TEXT_COPY(perf->target->total.note,
                  "some processes have no row, because the agent is at its limit of descriptors or "
                  "kernel memory; their counts are in the last row");
    if (perf->by_task)
        task_counting_collect(perf->by_task);
    VEC_EACH(counting, &perf->by_cpu)
        cpu_counting_collect(*counting);
}

/* Whether any task was created since the last call, in which case a scan may have missed a matching one. */
static bool may_have_missed_a_start(struct perf_target *perf)
{
    char load[128];
    if (!perf->by_task || has_fixed_pids(perf) || has_task_events(perf) ||
        !file_read_line(load, sizeof load, "/proc/loadavg"))
        return false;
    const char *space = strrchr(load, ' ');
    long before = perf->last_pid;
    perf->last_pid = space ? strtol(space, NULL, 10) : 0;
    return before && perf->last_pid != before;
}

static void collect(void *state, struct thread_times *times)
{
    struct perf_target *perf = state;
    struct counted_target *target = perf->target;
    const struct counting_context *counting = target->counting;
    collect_counts(perf);
    target->total.missed_ns += may_have_missed_a_start(perf);
    *times = (struct thread_times){target->total.cpu_ns, UNMEASURED, UNMEASURED, UNMEASURED};
    if (info_of(perf)->everything || !target->is_started)
        return;
    uint64_t switches = perf->schedstat.switches;
    schedstat_meter_read(&perf->schedstat, counting->selection, target->index,
                         counting->times.steal_ns - perf->first_steal_ns, times);
    own_cost_add_switches(&counting->plan, (perf->schedstat.switches - switches) *
                                               (1U + (perf->for_rows != NULL) + counting->per_thread));
}

static void start(void *state)
{
    struct perf_target *perf = state;
    struct thread_times unused = {0};
    if (!info_of(perf)->everything)
        schedstat_meter_read(&perf->schedstat, perf->target->counting->selection, perf->target->index, 0,
                             &unused);
}

static bool open_cgroups(struct perf_target *perf)
{
    const struct cgroup *cgroup = info_of(perf)->cgroup;
    if (cgroup->is_root)
        return open_by_cpu(perf, -1);
    bool works = cgroup->hierarchy && cgroup->hierarchy->has_perf_event;
    for (size_t i = 0; works && i < cgroup->matches.count; i++) {
        int fd = cgroup_open(cgroup, &cgroup->matches.items[i]);
        works = fd >= 0 && open_by_cpu(perf, fd);
    }
    return works;
}

static void replace_cgroups(void *state)
{
    struct perf_target *perf = state;
    collect_counts(perf);
    close_by_cpu(perf);
    task_counting_destroy(perf->by_task);
    perf->by_task = NULL;
    bool works = open_cgroups(perf);
    perf->new_cgroup = works && !perf->target->starting;
    if (works)
        return;
    close_by_cpu(perf);
    perf->by_task = create_task_counting(perf, INHERIT_CHILDREN, &perf->target->total);
}

static void threads_changed(void *state, const struct tracked_process *process)
{
    struct perf_target *perf = state;
    if (perf->by_task)
        task_counting_grow(perf->by_task, process);
    if (perf->for_rows)
        task_counting_grow(perf->for_rows, process);
}

static void cpu_online(void *state, int cpu)
{
    VEC_EACH(counting, &((struct perf_target *)state)->by_cpu)
        cpu_counting_reopen(*counting, cpu);
}

static void overrun(void *state)
{
    struct perf_target *perf = state;
    if (perf->by_task)
        task_counting_overrun(perf->by_task);
}

static uint64_t work(void *state, uint64_t deadline_ns)
{
    struct perf_target *perf = state;
    struct counted_target *target = perf->target;
    size_t cursor = 0;
    if (perf->new_cgroup && selection_next_process(target->counting->selection, target->index, &cursor))
        target->total.cause = INCOMPLETE_MISSED;
    perf->new_cgroup = false;
    uint64_t due_ns = perf->by_task ? task_counting_work(perf->by_task, deadline_ns) : TASK_COUNTING_IDLE;
    uint64_t rows_due_ns =
        perf->for_rows ? task_counting_work(perf->for_rows, deadline_ns) : TASK_COUNTING_IDLE;
    return MIN(due_ns, rows_due_ns);
}

static enum event_status describe(void *state, struct target_reading *reading)
{
    const struct perf_target *perf = state;
    reading->method = perf->by_task ? COUNTING_PER_TASK : COUNTING_PER_CPU;
    reading->unsampled_ns = 0;
    return perf->by_task && perf->status == EVENT_COUNTED ? task_counting_status(perf->by_task)
                                                          : perf->status;
}

const struct counting_method_calls perf_method = {
    .create = create,
    .destroy = destroy,
    .join = join,
    .leave = leave,
    .add_thread = add_thread,
    .remove_thread = remove_thread,
    .work = work,
    .collect = collect,
    .start = start,
    .describe = describe,
    .detach = detach,
    .threads_changed = threads_changed,
    .replace_cgroups = replace_cgroups,
    .cpu_online = cpu_online,
    .overrun = overrun,
};
