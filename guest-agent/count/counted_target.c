#include "count/counted_target.h"

#include <errno.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

/* Missed CPU time is reported when it exceeds 1% of the CPU time counted since the last reading. */
enum {
    MISSED_SHARE_DIVISOR = 100
};

/* In intervals shorter than this, the resolution of the kernel's idle time is noticeable. */
enum {
    SHORT_INTERVAL_MS = 200
};

static const struct selection_target *target_info(const struct counted_target *target)
{
    return selection_target(target->counting->selection, target->index);
}

static struct tracked_process *next_process(const struct counted_target *target, size_t *cursor)
{
    return selection_next_process(target->counting->selection, target->index, cursor);
}

static bool is_cgroup(const struct counted_target *target)
{
    return target_info(target)->kind == TARGET_CGROUP || target_info(target)->kind == TARGET_UNIT;
}

static bool has_fixed_pids(const struct counted_target *target)
{
    return target_info(target)->kind == TARGET_PID || target_info(target)->kind == TARGET_COMMAND;
}

static struct task_counting *create_task_counting(struct counted_target *target, enum inherit_mode inherit,
                                                  struct event_counts *total)
{
    const struct counting_context *counting = target->counting;
    return task_counting_create(&(struct task_counting_options){
        .plan = &counting->plan,
        .inherit = inherit,
        .has_task_events = selection_has_task_events(counting->selection) && target_info(target)->inherits,
        .keep_initial_open = has_fixed_pids(target) && inherit == INHERIT_CHILDREN,
        .enable_on_exec = target_info(target)->kind == TARGET_COMMAND,
        .total = total,
        .rows = counting->per_process && inherit == INHERIT_THREADS ? &target->rows : NULL,
    });
}

static void open_everything(struct counted_target *target)
{
    target->by_cpu = cpu_counting_open(&target->counting->plan, -1, &target->total);
    if (target->by_cpu)
        return;
    target->status = perf_status_of_errno(errno);
    TEXT_FORMAT(target->total.note, "counting every CPU %s%s",
                target->status == EVENT_DENIED ? "needs root" : "failed: ",
                target->status == EVENT_DENIED ? "" : perf_explain_errno(errno));
}

void counted_target_init(struct counted_target *target, struct counting_context *counting, size_t index)
{
    *target = (struct counted_target){.counting = counting,
                                      .index = index,
                                      .rows.free_rows = &counting->free_rows,
                                      .starting = true,
                                      .started_ns = clock_monotonic_ns()};
    event_counts_init(&target->total, &counting->plan);
    bool can_split = counting->plan.can_exclude_children;
    bool inherits = target_info(target)->inherits;
    if (target_info(target)->kind == TARGET_ALL)
        open_everything(target);
    else
        target->by_task =
            create_task_counting(target, inherits ? INHERIT_CHILDREN : INHERIT_THREADS, &target->total);
    if (counting->per_process && inherits && can_split)
        target->for_rows = create_task_counting(target, INHERIT_THREADS, NULL);

    if (!can_split && (counting->per_process || target_info(target)->kind == TARGET_TOP))
        TEXT_FORMAT(target->total.note, "before Linux 5.13, a process's children are counted with it%s",
                    counting->per_process ? ", so no process has a row of its own" : "");
    else if (!selection_has_task_events(counting->selection) && !has_fixed_pids(target) && target->by_task)
        TEXT_COPY(target->total.note, "without root, new processes are found by scanning /proc four times a "
                                      "second, so short-lived ones are missed");
}

void counted_target_deinit(struct counted_target *target)
{
    cpu_counting_close(target->by_cpu);
    task_counting_destroy(target->by_task);
    task_counting_destroy(target->for_rows);
    process_rows_deinit(&target->rows);
    event_counts_deinit(&target->total);
}

static void join_task_counting(struct counted_target *target, struct tracked_process *process,
                               const struct tracked_process *parent)
{
    uint64_t since_ns = target->starting ? 0 : MAX(process->changed_ns, target->started_ns);
    task_counting_join(target->by_task, process, parent, since_ns);
    if (is_cgroup(target) && !target->total.note[0])
        TEXT_COPY(target->total.note,
                  "cgroup events are not available for this cgroup (they need root and the perf_event "
                  "controller), so its processes are counted one by one, and short-lived ones may be missed");
}

void counted_target_join(struct counted_target *target, struct tracked_process *process,
                         const struct tracked_process *parent)
{
    if (target->by_task)
        join_task_counting(target, process, parent);
    if (target->for_rows)
        task_counting_join(target->for_rows, process, parent, target->starting ? 0 : process->changed_ns);
}

void counted_target_leave(struct counted_target *target, struct tracked_process *process)
{
    if (target->by_task)
        task_counting_leave(target->by_task, process);
    if (target->for_rows)
        task_counting_leave(target->for_rows, process);
}

void counted_target_detach(struct counted_target *target, struct tracked_process *process, bool certain)
{
    if (target->by_task)
        task_counting_detach(target->by_task, process, certain);
    if (target->for_rows)
        task_counting_detach(target->for_rows, process, certain);
}

static void collect(struct counted_target *target)
{
    /* Read the rows first, so that their sum does not exceed the total. */
    if (target->for_rows)
        task_counting_collect(target->for_rows);
    if (target->by_task)
        task_counting_collect(target->by_task);
    if (target->by_cpu)
        cpu_counting_collect(target->by_cpu);
}

static void replace_cgroup(struct counted_target *target)
{
    collect(target);
    cpu_counting_close(target->by_cpu);
    task_counting_destroy(target->by_task);
    target->by_cpu = NULL;
    target->by_task = NULL;
    if (target_info(target)->everything || target_info(target)->cgroup_fd >= 0)
        target->by_cpu = cpu_counting_open(
            &target->counting->plan, target_info(target)->everything ? -1 : target_info(target)->cgroup_fd,
            &target->total);
    target->new_cgroup = target->by_cpu && !target->starting;
    if (!target->by_cpu)
        target->by_task = create_task_counting(target, INHERIT_CHILDREN, &target->total);
}

void counted_target_replace(struct counted_target *target)
{
    if (is_cgroup(target)) {
        replace_cgroup(target);
        return;
    }
    counted_target_deinit(target);
    counted_target_init(target, target->counting, target->index);
}

void counted_target_cpu_online(struct counted_target *target, int cpu)
{
    if (target->by_cpu)
        cpu_counting_reopen(target->by_cpu, cpu);
}

void counted_target_overrun(struct counted_target *target)
{
    if (target->by_task && !has_fixed_pids(target))
        task_counting_overrun(target->by_task);
}

static void add_new_cgroup_missed_time(struct counted_target *target)
{
    size_t cursor = 0;
    for (struct tracked_process *process; (process = next_process(target, &cursor));)
        target->total.missed_ns = quantity_add(target->total.missed_ns, process_cpu_ns(process));
    target->new_cgroup = false;
}

uint64_t counted_target_work(struct counted_target *target, uint64_t deadline_ns)
{
    target->starting = false;
    if (target->new_cgroup)
        add_new_cgroup_missed_time(target);
    uint64_t due_ns = target->by_task ? task_counting_work(target->by_task, deadline_ns) : TASK_COUNTING_IDLE;
    uint64_t rows_due_ns =
        target->for_rows ? task_counting_work(target->for_rows, deadline_ns) : TASK_COUNTING_IDLE;
    return MIN(due_ns, rows_due_ns);
}

/* Whether any task was created since the last call, in which case a scan may have missed a matching one. */
static bool may_have_missed_a_start(struct counted_target *target)
{
    char load[128];
    if (!target->by_task || has_fixed_pids(target) ||
        selection_has_task_events(target->counting->selection) ||
        !file_read_line(load, sizeof load, "/proc/loadavg"))
        return false;
    const char *space = strrchr(load, ' ');
    long before = target->last_pid;
    target->last_pid = space ? strtol(space, NULL, 10) : 0;
    return before && target->last_pid != before;
}

void counted_target_start(struct counted_target *target)
{
    target->started_ns = clock_monotonic_ns();
    collect(target);
    selection_take_process_counts(target->counting->selection, target->index);
    event_counts_clear(&target->total);
    may_have_missed_a_start(target);
    VEC_EACH(row, &target->rows.list)
        event_counts_clear(&(*row)->counts);
}

static void update_incomplete(struct counted_target *target)
{
    struct event_counts *total = &target->total;
    uint64_t counted_ns = total->cpu_ns - target->reported_cpu_ns;
    bool missed = may_have_missed_a_start(target) || total->missed_ns > counted_ns / MISSED_SHARE_DIVISOR;
    if (total->cause == INCOMPLETE_NONE && missed)
        total->cause = INCOMPLETE_MISSED;
    if (total->cause != INCOMPLETE_NONE) {
        target->incomplete = total->cause;
        target->incomplete_count++;
    }
    total->cause = INCOMPLETE_NONE;
    total->missed_ns = 0;
    target->reported_cpu_ns = total->cpu_ns;
}

static void choose_note(const struct counted_target *target, struct target_reading *reading)
{
    bool frequent =
        target->readings > 4 && reading->watched_ns / target->readings < SHORT_INTERVAL_MS * NS_PER_MS;
    if (target->total.note[0])
        TEXT_COPY(reading->note, target->total.note);
    else if (target->rows.full)
        TEXT_FORMAT(reading->note, "--per-process shows %zu processes at most; the rest are in the last row",
                    process_rows_limit(target->counting->plan.requested_count));
    else if (target->rows.late)
        TEXT_COPY(reading->note, "a new process's row starts when the agent attaches to it; its earlier "
                                 "counts are in the last row");
    else if (frequent && target->by_cpu && target_info(target)->everything)
        TEXT_COPY(reading->note, "the kernel reports the whole machine's CPU time in steps of 10 ms, so each "
                                 "interval can be off by up to 20 ms");
}

void counted_target_read(struct counted_target *target, struct target_reading *reading)
{
    figures_clear_named(SOURCE_TARGET, reading);
    const struct event_plan *plan = &target->counting->plan;
    reading->watched_ns = clock_monotonic_ns() - target->started_ns;
    collect(target);
    update_incomplete(target);

    reading->selector = target_info(target)->selector;
    TEXT_COPY(reading->name, target_info(target)->name);
    reading->generation = target_info(target)->generation;
    reading->matched = target_info(target)->matched;
    struct process_counts counts = selection_take_process_counts(target->counting->selection, target->index);
    reading->processes = counts.processes;
    reading->threads = counts.threads;
    reading->peak_processes = counts.peak_processes;
    reading->peak_threads = counts.peak_threads;
    reading->incomplete = target->incomplete;
    reading->incomplete_count = target->incomplete_count;

    enum event_status status = target->by_task ? task_counting_status(target->by_task) : target->status;
    event_counts_report(&target->total, plan, &reading->events);
    event_counts_set_status(&reading->events, status);
    reading->cpu_ns = status == EVENT_COUNTED && plan->groups.count > 0 ? target->total.cpu_ns : UNMEASURED;
    process_rows_report(&target->rows, plan, reading);
    target->readings++;
    choose_note(target, reading);
}
