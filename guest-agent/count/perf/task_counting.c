#include "count/perf/task_counting.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"
#include "count/perf/kernel_memory.h"
#include "system/available_memory.h"

enum {
    /* A child that may not have inherited gets this long to exit before we reattach. */
    INHERIT_UNKNOWN_GRACE_MS = 20,
    REATTACHES_MAX = 3,
    READ_FAILURES_MAX = 3,
    LONGEST_TICK_MS = 10,
    /* A process that ran in this many consecutive readings is read without checking its CPU clock first. */
    BUSY_READINGS = 4,
    RETRY_MS = 2000,
};

struct counted_process {
    struct tracked_process *process;
    struct attached_process *attached; /* NULL while queued, or after attaching failed */
    enum attach_state failure;         /* ATTACH_IN_PROGRESS if there was none */
    uint64_t since_ns;                 /* when it started to run uncounted; 0 if that does not matter */
    bool initial, inherit_unknown;
    unsigned reattaches;
    ssize_t reserved_threads;
    struct process_row *row;
};

struct task_counting {
    struct task_counting_options options;
    struct map processes; /* by pid */
    VEC(struct attached_process *) attached_processes;
    int_vec attach_queue;     /* pids; some may have left the target since */
    uint64_t reattach_due_ns; /* when to reattach processes with `inherit_unknown`, or 0 */
    /* When no counters were last open. A process that existed then has not inherited any. */
    uint64_t no_counters_ns;
    uint64_t retried_ns;
    bool ever_opened;
    bool lost_track;    /* task events were lost, so unknown descendants may hold its counters */
    bool never_enabled; /* the exec that should have enabled the counters dropped them instead */
    enum event_status failure_status;
    struct event_counts delta, unused_total;
};

static struct counted_process *find_process(const struct task_counting *tasks, pid_t pid)
{
    return map_get(&tasks->processes, (uint64_t)pid);
}

static struct counted_process *next_process(const struct task_counting *tasks, size_t *cursor)
{
    struct map_entry *entry = map_next(&tasks->processes, cursor);
    return entry ? entry->value : NULL;
}

static struct event_counts *total_of(struct task_counting *tasks)
{
    return tasks->options.total ? tasks->options.total : &tasks->unused_total;
}

/* Returns false, and changes nothing, if the kernel memory for so many threads is not left. */
static bool reserve(const struct task_counting *tasks, struct counted_process *counted, ssize_t threads)
{
    bool granted =
        kernel_memory_reserve(tasks->options.plan, tasks->options.part, threads - counted->reserved_threads);
    counted->reserved_threads = granted ? threads : counted->reserved_threads;
    return granted;
}

struct task_counting *task_counting_create(const struct task_counting_options *options)
{
    struct task_counting *tasks = NEW(struct task_counting);
    tasks->options = *options;
    tasks->no_counters_ns = clock_monotonic_ns();
    event_counts_init(&tasks->delta, options->plan);
    event_counts_init(&tasks->unused_total, options->plan);
    return tasks;
}

void task_counting_destroy(struct task_counting *tasks)
{
    if (!tasks)
        return;
    VEC_EACH(attached, &tasks->attached_processes)
        attached_process_destroy(*attached);
    size_t cursor = 0;
    for (struct counted_process *counted; (counted = next_process(tasks, &cursor));) {
        reserve(tasks, counted, 0);
        free(counted);
    }
    map_deinit(&tasks->processes);
    VEC_FREE(&tasks->attached_processes);
    VEC_FREE(&tasks->attach_queue);
    event_counts_deinit(&tasks->delta);
    event_counts_deinit(&tasks->unused_total);
    free(tasks);
}

/* Returns the process that the counters were opened on, as long as they still count it. */
static struct counted_process *owner_of(const struct task_counting *tasks,
                                        const struct attached_process *attached)
{
    struct counted_process *counted = find_process(tasks, attached->pid);
    return counted && counted->attached == attached ? counted : NULL;
}

static void collect_attached(struct task_counting *tasks, struct attached_process *attached)
{
    if (attached->state != ATTACH_DONE)
        return;
    struct event_counts *total = total_of(tasks);
    event_counts_clear(&tasks->delta);
    attached->failures =
        attached_process_collect(attached, tasks->options.plan, &tasks->delta) ? 0 : attached->failures + 1;
    attached->busy_readings = tasks->delta.cpu_ns ? MIN(attached->busy_readings + 1, BUSY_READINGS) : 0;
    event_counts_add(total, &tasks->delta);
    struct counted_process *owner = owner_of(tasks, attached);
    if (owner && owner->row)
        event_counts_add(&owner->row->counts, &tasks->delta);
    if (attached_process_has_racing_threads(attached))
        total->cause = INCOMPLETE_ATTACH_RACE;
    if (attached->failures > 0)
        total->cause = INCOMPLETE_READ_FAILED;
}

static void remove_attached(struct task_counting *tasks, struct attached_process *attached)
{
    for (size_t i = tasks->attached_processes.count; i > 0; i--) {
        if (tasks->attached_processes.items[i - 1] == attached) {
            VEC_REMOVE(&tasks->attached_processes, i - 1);
            break;
        }
    }
    attached_process_destroy(attached);
}

static void enqueue(struct task_counting *tasks, struct counted_process *counted, uint64_t since_ns)
{
    reserve(tasks, counted, 0);
    counted->attached = NULL;
    counted->failure = ATTACH_IN_PROGRESS;
    counted->inherit_unknown = false;
    counted->since_ns = since_ns;
    VEC_PUSH(&tasks->attach_queue, counted->process->pid);
}

static void reattach(struct task_counting *tasks, struct attached_process *attached)
{
    collect_attached(tasks, attached);
    uint64_t now = clock_monotonic_ns();
    size_t cursor = 0;
    for (struct counted_process *counted; (counted = next_process(tasks, &cursor));) {
        if (counted->attached == attached) {
            counted->reattaches++;
            counted->initial = false;
            enqueue(tasks, counted, now);
        }
    }
    remove_attached(tasks, attached);
}

static void release_attached(struct task_counting *tasks, struct counted_process *counted)
{
    struct attached_process *attached = counted->attached;
    if (!attached)
        return;
    attached->dirty = true;
    reserve(tasks, counted, 0);
    bool unused = --attached->process_count == 0 && !attached->keep_open;
    if (unused)
        collect_attached(tasks, attached);
    counted->attached = NULL;
    if (unused)
        remove_attached(tasks, attached);
}

static void set_attached(struct task_counting *tasks, struct counted_process *counted,
                         struct attached_process *attached, bool inherit_unknown)
{
    counted->attached = attached;
    attached->process_count++;
    attached->dirty = true;
    counted->inherit_unknown = inherit_unknown;
    if (!inherit_unknown)
        return;
    total_of(tasks)->cause = INCOMPLETE_ATTACH_RACE;
    if (!tasks->reattach_due_ns && counted->reattaches < REATTACHES_MAX)
        tasks->reattach_due_ns = clock_monotonic_ns() + INHERIT_UNKNOWN_GRACE_MS * NS_PER_MS;
}

static enum inheritance inheritance_from(const struct task_counting *tasks,
                                         const struct counted_process *parent,
                                         const struct tracked_process *child)
{
    if (!parent || !parent->attached)
        return NOT_INHERITED;
    if (owner_of(tasks, parent->attached) == parent)
        return attached_process_inheritance(parent->attached, child);
    return parent->inherit_unknown ? MAYBE_INHERITED : INHERITED;
}

void task_counting_join(struct task_counting *tasks, struct tracked_process *process,
                        const struct tracked_process *parent, uint64_t since_ns)
{
    bool inherits = tasks->options.inherit == INHERIT_CHILDREN;
    const struct counted_process *counted_parent =
        inherits && parent ? find_process(tasks, parent->pid) : NULL;
    /* A process of unknown origin may be an orphan of one of ours, and so may already have counters. */
    if (inherits && !counted_parent && process->unknown_origin_ns > tasks->no_counters_ns) {
        while (tasks->attached_processes.count > 0)
            reattach(tasks, tasks->attached_processes.items[tasks->attached_processes.count - 1]);
        tasks->no_counters_ns = clock_monotonic_ns();
    }
    struct counted_process *counted = NEW(struct counted_process);
    *counted = (struct counted_process){.process = process,
                                        .initial = since_ns == 0 && !parent,
                                        .reattaches = counted_parent ? counted_parent->reattaches : 0};
    map_put(&tasks->processes, (uint64_t)process->pid, counted);
    enum inheritance inheritance = inheritance_from(tasks, counted_parent, process);
    if (!counted_parent || inheritance == NOT_INHERITED)
        enqueue(tasks, counted, since_ns);
    else
        set_attached(tasks, counted, counted_parent->attached, inheritance == MAYBE_INHERITED);
    task_counting_grow(tasks, process);
}

/* Closing is the only way to stop inheritance. The processes that still fit are attached again. */
void task_counting_grow(struct task_counting *tasks, const struct tracked_process *process)
{
    struct counted_process *counted = find_process(tasks, process->pid);
    if (!counted || !counted->attached || reserve(tasks, counted, MAX(process->threads, 1)))
        return;
    reattach(tasks, counted->attached);
    total_of(tasks)->cause = INCOMPLETE_LIMIT;
}

/* Adds the time that a process ran without counters, up to `until_ns`, to the missed time. */
static void add_missed_time(struct task_counting *tasks, struct counted_process *counted, uint64_t until_ns)
{
    if (!counted->since_ns)
        return;
    /* The CPU clock of a running process is only updated at the scheduler's next tick. */
    uint64_t cpu_ns = process_cpu_ns(counted->process);
    if (cpu_ns != UNMEASURED && !(counted->attached && counted->attached->asleep))
        cpu_ns += LONGEST_TICK_MS * NS_PER_MS;
    uint64_t missed_ns = MIN(quantity_rise(counted->since_ns, until_ns), cpu_ns);
    total_of(tasks)->missed_ns += missed_ns;
    if (counted->row)
        counted->row->counts.missed_ns += missed_ns;
    counted->since_ns = 0;
}

void task_counting_leave(struct task_counting *tasks, struct tracked_process *process)
{
    struct counted_process *counted = find_process(tasks, process->pid);
    if (!counted)
        return;
    /*
     * Reattach if the process leaves the target alive, because it would take the shared counters with it, or
     * if attaching to it is unfinished, because that cannot continue without it.
     */
    struct attached_process *attached = counted->attached;
    if (attached && (attached->process_count > 1 || attached->keep_open) &&
        (!process->gone || (attached->state == ATTACH_IN_PROGRESS && attached->pid == process->pid)))
        reattach(tasks, attached);
    add_missed_time(tasks, counted, process->leader_exited ? process->changed_ns : clock_monotonic_ns());
    release_attached(tasks, counted);
    if (counted->row) {
        counted->row->exited = true;
        /* A process that leaves alive has a new name that does not match this target: keep the old one. */
        if (process->gone)
            process_row_update_name(counted->row, counted->process);
    }
    map_remove(&tasks->processes, (uint64_t)process->pid);
    free(counted);
}

void task_counting_detach(struct task_counting *tasks, struct tracked_process *process, bool certain)
{
    struct counted_process *counted = find_process(tasks, process->pid);
    if (!counted || (!counted->attached && counted->failure == ATTACH_IN_PROGRESS))
        return;
    struct attached_process *attached = counted->attached;
    bool own = attached && owner_of(tasks, attached) == counted;
    if (own && process->changed_ns < attached->attempt_start_ns)
        return;
    if (own && attached->scope.enable_on_exec && !tasks->options.has_task_events) {
        collect_attached(tasks, attached);
        tasks->never_enabled = total_of(tasks)->cpu_ns < NS_PER_MS;
        tasks->ever_opened = !tasks->never_enabled;
    }
    counted->initial = false;
    if (attached && (!certain || (own && (attached->state != ATTACH_DONE ||
                                          process->changed_ns < attached->opened_ns)))) {
        reattach(tasks, attached);
    } else {
        release_attached(tasks, counted);
        enqueue(tasks, counted, 0);
    }
    counted->since_ns = process->changed_ns;
    total_of(tasks)->cause = INCOMPLETE_DETACHED;
}

/* Counters that an unknown child has inherited are kept and read from now on. So only new matches can be
 * missed. */
void task_counting_overrun(struct task_counting *tasks)
{
    tasks->lost_track = true;
    VEC_EACH(attached, &tasks->attached_processes)
        (*attached)->keep_open |= tasks->options.inherit == INHERIT_CHILDREN;
    if (!tasks->options.keep_initial_open)
        total_of(tasks)->cause = INCOMPLETE_MISSED;
}

/* Returns false if the deadline came first. */
static bool attach(struct task_counting *tasks, struct counted_process *counted, uint64_t deadline_ns)
{
    const struct task_counting_options *options = &tasks->options;
    if (!counted->attached && !options->total && !counted->row && *options->rows->free_rows == 0 &&
        !process_rows_find(options->rows, counted->process)) {
        options->rows->full = true;
        counted->failure = ATTACH_NO_RESOURCES;
        return true;
    }
    if (!counted->attached && !reserve(tasks, counted, MAX(counted->process->threads, 1))) {
        counted->failure = ATTACH_NO_RESOURCES;
        return true;
    }
    if (!counted->attached) {
        set_attached(tasks, counted,
                     attached_process_create(counted->process->pid, options->part, options->inherit,
                                             counted->initial && options->enable_on_exec),
                     false);
        VEC_PUSH(&tasks->attached_processes, counted->attached);
    }
    struct attached_process *attached = counted->attached;
    attached_process_attach(attached, options->plan, counted->process, deadline_ns);
    if (attached->state == ATTACH_IN_PROGRESS)
        return false;
    if (attached->state == ATTACH_DONE) {
        tasks->ever_opened = true;
        attached->keep_open = counted->initial && options->keep_initial_open;
        if (options->rows && !counted->row && (options->total || !attached->partial))
            counted->row = process_rows_add(options->rows, options->plan, counted->process);
        add_missed_time(tasks, counted, attached->opened_ns);
        return true;
    }
    enum attach_state failure = attached->state;
    uint64_t since_ns = counted->since_ns;
    if (attached->process_count > 1)
        reattach(tasks, attached);
    else
        release_attached(tasks, counted);
    counted->failure = failure;
    counted->since_ns = since_ns;
    if (failure == ATTACH_DENIED || failure == ATTACH_NO_RESOURCES)
        total_of(tasks)->cause = failure == ATTACH_DENIED ? INCOMPLETE_DENIED : INCOMPLETE_LIMIT;
    return true;
}

static void reattach_unknown_inheritors(struct task_counting *tasks)
{
    tasks->reattach_due_ns = 0;
    size_t cursor = 0;
    for (struct counted_process *counted; (counted = next_process(tasks, &cursor));) {
        if (!counted->inherit_unknown || counted->reattaches >= REATTACHES_MAX)
            continue;
        if (counted->attached->state == ATTACH_DONE)
            reattach(tasks, counted->attached);
        else
            tasks->reattach_due_ns = clock_monotonic_ns() + INHERIT_UNKNOWN_GRACE_MS * NS_PER_MS;
    }
}

uint64_t task_counting_work(struct task_counting *tasks, uint64_t deadline_ns)
{
    if (tasks->reattach_due_ns && clock_monotonic_ns() >= tasks->reattach_due_ns)
        reattach_unknown_inheritors(tasks);
    size_t done = 0;
    for (; done < tasks->attach_queue.count && clock_monotonic_ns() < deadline_ns; done++) {
        struct counted_process *counted = find_process(tasks, tasks->attach_queue.items[done]);
        if (!counted || counted->failure != ATTACH_IN_PROGRESS)
            continue;
        bool due = !counted->attached || (counted->attached->state == ATTACH_IN_PROGRESS &&
                                          counted->attached->pid == counted->process->pid);
        if (due && !attach(tasks, counted, deadline_ns))
            break;
    }
    tasks->attach_queue.count -= done;
    if (tasks->attach_queue.count == 0)
        return tasks->reattach_due_ns ? tasks->reattach_due_ns : COUNTING_IDLE;
    memmove(tasks->attach_queue.items, tasks->attach_queue.items + done,
            tasks->attach_queue.count * sizeof(int));
    return 0;
}

/* Checking a process's CPU clock once is cheaper than reading the counters of each of its threads. */
static bool may_have_run(struct task_counting *tasks, struct attached_process *attached)
{
    const struct task_counting_options *options = &tasks->options;
    const struct counted_process *owner = owner_of(tasks, attached);
    uint64_t before = attached->cpu_before_ns;
    bool alone = owner && attached->process_count == 1 &&
                 ((options->has_task_events && !tasks->lost_track) || options->inherit == INHERIT_THREADS);
    /* That clock moves only at a tick, which is too coarse for windows. */
    bool check_clock = alone && !options->plan->clocks_lag && !options->plan->has_windows &&
                       attached->busy_readings < BUSY_READINGS;
    attached->cpu_before_ns = check_clock ? process_cpu_ns(owner->process) : UNMEASURED;
    bool dirty = attached->dirty || attached->failures > 0 || attached->racing_threads.count > 0;
    attached->dirty = false;
    if (dirty || before == UNMEASURED || before != attached->cpu_before_ns)
        return true;
    attached->busy_readings = 0;
    return false;
}

static bool report_uncounted(struct task_counting *tasks)
{
    struct event_counts *total = total_of(tasks);
    uint64_t now = clock_monotonic_ns();
    bool retry = now >= tasks->retried_ns + RETRY_MS * NS_PER_MS;
    tasks->retried_ns = retry ? now : tasks->retried_ns;
    size_t denied = 0, no_resources = 0, failed = 0, cursor = 0;
    for (struct counted_process *counted; (counted = next_process(tasks, &cursor));) {
        if (counted->inherit_unknown)
            total->cause = INCOMPLETE_ATTACH_RACE;
        denied += counted->failure == ATTACH_DENIED;
        failed += counted->failure == ATTACH_FAILED;
        no_resources +=
            counted->failure == ATTACH_NO_RESOURCES || (counted->attached && counted->attached->partial);
        if (retry && (counted->failure == ATTACH_NO_RESOURCES || counted->failure == ATTACH_FAILED))
            enqueue(tasks, counted, now);
    }
    if (failed)
        total->cause = INCOMPLETE_OTHER;
    if (denied) {
        total->cause = INCOMPLETE_DENIED;
        TEXT_COPY(total->note,
                  "other users' processes and setuid processes are not counted: that needs root");
    }
    if (no_resources) {
        total->cause = INCOMPLETE_LIMIT;
        TEXT_FORMAT(total->note,
                    "some threads are not counted: each needs a descriptor and kernel memory for every "
                    "event, and the agent "
                    "has %d descriptors and %zu MB for counters; count fewer events, use --unit or --cgroup, "
                    "or raise "
                    "its hard limit on open files",
                    tasks->options.plan->descriptor_limit, available_kernel_memory() / 1000000);
    }
    tasks->failure_status = denied                   ? EVENT_DENIED
                            : no_resources || failed ? EVENT_NOT_COUNTED
                                                     : EVENT_COUNTED;
    return no_resources == 0 || (tasks->options.rows && tasks->options.rows->full && !tasks->options.total);
}

bool task_counting_collect(struct task_counting *tasks)
{
    for (size_t i = tasks->attached_processes.count; i > 0; i--) {
        struct attached_process *attached = tasks->attached_processes.items[i - 1];
        if (attached->state == ATTACH_DONE && may_have_run(tasks, attached))
            collect_attached(tasks, attached);
        /* A task that inherited only part of a group makes reads of that group fail until it exits. */
        if (attached->failures >= READ_FAILURES_MAX)
            reattach(tasks, attached);
    }
    size_t cursor = 0;
    for (struct counted_process *counted; tasks->options.rows && (counted = next_process(tasks, &cursor));)
        if (counted->row)
            process_row_update_name(counted->row, counted->process);
    return report_uncounted(tasks);
}

enum event_status task_counting_status(const struct task_counting *tasks)
{
    if (tasks->ever_opened)
        return EVENT_COUNTED;
    return tasks->never_enabled ? EVENT_DENIED : tasks->failure_status;
}
