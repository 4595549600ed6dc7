#include "count/counted_target.h"

#include <errno.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

/* Uncounted CPU time is reported once it is this share of what was counted in a span. */
enum {
    MISSED_SHARE_DIVISOR = 100
};

/* Readings closer than this show the steps of the kernel's idle time. */
enum {
    COARSE_MS = 200
};

static const struct selection_target *about(const struct target *target)
{
    return selection_target(target->counting->selection, target->index);
}

static struct process *next_member(const struct target *target, size_t *cursor)
{
    return selection_next_member(target->counting->selection, target->index, cursor);
}

static bool is_cgroup(const struct target *target)
{
    return about(target)->kind == TARGET_CGROUP || about(target)->kind == TARGET_UNIT;
}

static bool has_fixed_pids(const struct target *target)
{
    return about(target)->kind == TARGET_PID || about(target)->kind == TARGET_COMMAND;
}

static struct family *create_family(struct target *target, enum reach reach, struct tally *total)
{
    const struct counting *counting = target->counting;
    return family_create(&(struct family_options){
        .plan = &counting->plan,
        .reach = reach,
        .prompt = selection_is_prompt(counting->selection) && about(target)->inherits,
        .keep_roots = has_fixed_pids(target) && reach == REACH_CHILDREN,
        .from_exec = about(target)->kind == TARGET_COMMAND,
        .total = total,
        .rows = counting->per_process && reach == REACH_THREADS ? &target->rows : NULL,
    });
}

static void open_everything(struct target *target)
{
    target->cpus = cpus_open(&target->counting->plan, -1, &target->total);
    if (target->cpus)
        return;
    target->status = perf_status_of_errno(errno);
    TEXT_FORMAT(target->total.note, "counting every CPU %s%s",
                target->status == EVENT_DENIED ? "needs root" : "failed: ",
                target->status == EVENT_DENIED ? "" : perf_explain_errno(errno));
}

void target_init(struct target *target, struct counting *counting, size_t index)
{
    *target = (struct target){.counting = counting,
                              .index = index,
                              .rows.room = &counting->room_for_rows,
                              .starting = true,
                              .started_ns = clock_monotonic_ns()};
    tally_init(&target->total, &counting->plan);
    bool can_split = counting->plan.can_exclude_children;
    bool inherits = about(target)->inherits;
    if (about(target)->kind == TARGET_ALL)
        open_everything(target);
    else
        target->family = create_family(target, inherits ? REACH_CHILDREN : REACH_THREADS, &target->total);
    if (counting->per_process && inherits && can_split)
        target->row_family = create_family(target, REACH_THREADS, NULL);

    if (!can_split && (counting->per_process || about(target)->kind == TARGET_TOP))
        TEXT_FORMAT(target->total.note, "before Linux 5.13, a process's children are counted with it%s",
                    counting->per_process ? ", so no process has a row of its own" : "");
    else if (!selection_is_prompt(counting->selection) && !has_fixed_pids(target) && target->family)
        TEXT_COPY(target->total.note,
                  "without root, new processes are found by scanning four times a second, "
                  "so short ones are missed");
}

void target_deinit(struct target *target)
{
    cpus_close(target->cpus);
    family_destroy(target->family);
    family_destroy(target->row_family);
    rows_deinit(&target->rows);
    tally_deinit(&target->total);
}

static void join_family(struct target *target, struct process *process, const struct process *parent)
{
    uint64_t since_ns = target->starting ? 0 : MAX(process->changed_ns, target->started_ns);
    family_join(target->family, process, parent, since_ns);
    if (is_cgroup(target) && !target->total.note[0])
        TEXT_COPY(
            target->total.note,
            "the kernel gives no events for this cgroup (it needs root, and the perf_event controller on "
            "it), so its processes are counted one by one, and short ones may be missed");
}

void target_join(struct target *target, struct process *process, const struct process *parent)
{
    if (target->family)
        join_family(target, process, parent);
    if (target->row_family)
        family_join(target->row_family, process, parent, target->starting ? 0 : process->changed_ns);
}

void target_leave(struct target *target, struct process *process)
{
    if (target->family)
        family_leave(target->family, process);
    if (target->row_family)
        family_leave(target->row_family, process);
}

void target_detach(struct target *target, struct process *process, bool surely)
{
    if (target->family)
        family_detach(target->family, process, surely);
    if (target->row_family)
        family_detach(target->row_family, process, surely);
}

static void collect(struct target *target)
{
    /* The parts first, so that they do not come to more than the whole. */
    if (target->row_family)
        family_collect(target->row_family);
    if (target->family)
        family_collect(target->family);
    if (target->cpus)
        cpus_collect(target->cpus);
}

static void replace_cgroup(struct target *target)
{
    collect(target);
    cpus_close(target->cpus);
    family_destroy(target->family);
    target->cpus = NULL;
    target->family = NULL;
    if (about(target)->everything || about(target)->cgroup_fd >= 0)
        target->cpus = cpus_open(&target->counting->plan,
                                 about(target)->everything ? -1 : about(target)->cgroup_fd, &target->total);
    target->new_cgroup = target->cpus && !target->starting;
    if (!target->cpus)
        target->family = create_family(target, REACH_CHILDREN, &target->total);
}

void target_replace(struct target *target)
{
    if (is_cgroup(target)) {
        replace_cgroup(target);
        return;
    }
    target_deinit(target);
    target_init(target, target->counting, target->index);
}

void target_cpu_online(struct target *target, int cpu)
{
    if (target->cpus)
        cpus_reopen(target->cpus, cpu);
}

void target_overrun(struct target *target)
{
    if (target->family && !has_fixed_pids(target))
        family_overrun(target->family);
}

static void charge_new_cgroup(struct target *target)
{
    size_t cursor = 0;
    for (struct process *process; (process = next_member(target, &cursor));)
        target->total.missed_ns = quantity_add(target->total.missed_ns, process_cpu_ns(process));
    target->new_cgroup = false;
}

uint64_t target_work(struct target *target, uint64_t deadline_ns)
{
    target->starting = false;
    if (target->new_cgroup)
        charge_new_cgroup(target);
    uint64_t due_ns = target->family ? family_work(target->family, deadline_ns) : FAMILY_IDLE;
    uint64_t rows_due_ns = target->row_family ? family_work(target->row_family, deadline_ns) : FAMILY_IDLE;
    return MIN(due_ns, rows_due_ns);
}

/* Whether tasks were made since the last call, of which a scan may have missed one that matched. */
static bool may_have_missed_a_start(struct target *target)
{
    char load[128];
    if (!target->family || has_fixed_pids(target) || selection_is_prompt(target->counting->selection) ||
        !file_read_line(load, sizeof load, "/proc/loadavg"))
        return false;
    const char *space = strrchr(load, ' ');
    long before = target->last_pid;
    target->last_pid = space ? strtol(space, NULL, 10) : 0;
    return before && target->last_pid != before;
}

void target_start(struct target *target)
{
    target->started_ns = clock_monotonic_ns();
    collect(target);
    selection_take_census(target->counting->selection, target->index);
    tally_clear(&target->total);
    may_have_missed_a_start(target);
    VEC_EACH(row, &target->rows.list)
        tally_clear(&(*row)->tally);
}

static void judge_span(struct target *target)
{
    struct tally *total = &target->total;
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

static void choose_note(const struct target *target, struct target_reading *reading)
{
    bool frequent = target->readings > 4 && reading->watched_ns / target->readings < COARSE_MS * NS_PER_MS;
    if (target->total.note[0])
        TEXT_COPY(reading->note, target->total.note);
    else if (target->rows.full)
        TEXT_FORMAT(reading->note, "--per-process shows %zu processes at most; the rest are in the last row",
                    rows_limit(target->counting->plan.asked));
    else if (target->rows.late)
        TEXT_COPY(reading->note, "a new process's row lacks its first moments, until the agent had attached "
                                 "to it; they are in the last row");
    else if (frequent && target->cpus && about(target)->everything)
        TEXT_COPY(reading->note, "the kernel gives the whole machine's CPU time in steps of 10 ms, so an "
                                 "interval's can be out by 20 ms");
}

void target_read(struct target *target, struct target_reading *reading)
{
    const struct plan *plan = &target->counting->plan;
    reading->watched_ns = clock_monotonic_ns() - target->started_ns;
    collect(target);
    judge_span(target);

    reading->selector = about(target)->selector;
    TEXT_COPY(reading->name, about(target)->name);
    reading->generation = about(target)->generation;
    reading->matched = about(target)->matched;
    struct selection_census census = selection_take_census(target->counting->selection, target->index);
    reading->processes = census.processes;
    reading->threads = census.threads;
    reading->peak_processes = census.peak_processes;
    reading->peak_threads = census.peak_threads;
    reading->incomplete = target->incomplete;
    reading->incomplete_count = target->incomplete_count;

    enum event_status status = target->family ? family_status(target->family) : target->status;
    tally_report(&target->total, plan, &reading->events);
    tally_refuse(&reading->events, status);
    reading->cpu_ns = status == EVENT_COUNTED && plan->groups.count > 0 ? target->total.cpu_ns : UNMEASURED;
    rows_report(&target->rows, plan, reading);
    target->readings++;
    choose_note(target, reading);
}
