#include "count/target/counted_target.h"

#include "base/clock.h"
#include "count/target/counted_threads.h"

/* In intervals shorter than this, the resolution of the kernel's idle time is noticeable. */
enum {
    SHORT_INTERVAL_MS = 200
};

static const struct counting_method_calls *method(const struct counted_target *target)
{
    return target->counting->method;
}

static bool takes_whole(const struct counted_target *target, const struct tracked_process *process)
{
    return !selection_takes_part(target->counting->selection, target->index, process->pid);
}

void counted_target_init(struct counted_target *target, struct counting_context *counting, size_t index)
{
    *target = (struct counted_target){.counting = counting,
                                      .index = index,
                                      .rows.free_rows = &counting->free_rows,
                                      .thread_rows.free_rows = &counting->free_rows,
                                      .starting = true,
                                      .started_ns = clock_monotonic_ns()};
    event_counts_init(&target->total, &counting->plan);
    target->method_state = method(target)->create(target);
}

void counted_target_deinit(struct counted_target *target)
{
    counted_threads_remove_all(target);
    process_rows_deinit(&target->rows);
    process_rows_deinit(&target->thread_rows);
    method(target)->destroy(target->method_state);
    map_deinit(&target->threads);
    target_times_deinit(&target->times);
    event_counts_deinit(&target->total);
}

void counted_target_join(struct counted_target *target, struct tracked_process *process,
                         const struct tracked_process *parent)
{
    if (takes_whole(target, process))
        method(target)->join(target->method_state, process, parent);
    counted_threads_add_process(target, process);
    target->times.quota.stale = true;
}

void counted_target_leave(struct counted_target *target, struct tracked_process *process)
{
    counted_threads_remove_process(target, process);
    if (takes_whole(target, process))
        method(target)->leave(target->method_state, process);
}

void counted_target_detach(struct counted_target *target, struct tracked_process *process, bool certain)
{
    if (method(target)->detach)
        method(target)->detach(target->method_state, process, certain);
}

void counted_target_thread(struct counted_target *target, struct tracked_process *process,
                           const struct task_event *event)
{
    counted_threads_handle(target, process, event);
    if (method(target)->threads_changed)
        method(target)->threads_changed(target->method_state, process);
}

void counted_target_replace(struct counted_target *target)
{
    if (counted_target_info(target)->cgroup) {
        method(target)->replace_cgroups(target->method_state);
        return;
    }
    counted_target_deinit(target);
    counted_target_init(target, target->counting, target->index);
}

void counted_target_cpu_online(struct counted_target *target, int cpu)
{
    method(target)->cpu_online(target->method_state, cpu);
}

void counted_target_overrun(struct counted_target *target)
{
    method(target)->overrun(target->method_state);
    counted_threads_refresh(target);
}

uint64_t counted_target_work(struct counted_target *target, uint64_t deadline_ns)
{
    target->starting = false;
    return method(target)->work(target->method_state, deadline_ns);
}

static void read_times(struct counted_target *target, const struct thread_times *times,
                       struct target_reading *reading)
{
    struct counting_context *counting = target->counting;
    target_times_read(&target->times, &counting->times, counting->selection, target->index, times, reading);
}

void counted_target_start(struct counted_target *target)
{
    struct thread_times times;
    struct target_reading unused = {0};
    target->started_ns = clock_monotonic_ns();
    method(target)->collect(target->method_state, &times);
    selection_take_process_counts(target->counting->selection, target->index);
    event_counts_clear(&target->total);
    VEC_EACH(row, &target->rows.list)
        event_counts_clear(&(*row)->counts);
    VEC_EACH(row, &target->thread_rows.list)
        event_counts_clear(&(*row)->counts);
    target->is_started = true;
    method(target)->start(target->method_state);
    read_times(target, &(struct thread_times){0}, &unused);
    target_reading_deinit(&unused);
}

/* A process that ran at all before it had counters may have caused most of some event in that time. */
static void update_incomplete(struct counted_target *target)
{
    struct event_counts *total = &target->total;
    if (total->cause == INCOMPLETE_NONE && total->missed_ns > 0)
        total->cause = INCOMPLETE_MISSED;
    if (total->cause != INCOMPLETE_NONE) {
        target->incomplete = total->cause;
        target->incomplete_count++;
    }
    total->cause = INCOMPLETE_NONE;
    total->missed_ns = 0;
}

static void choose_note(const struct counted_target *target, struct target_reading *reading)
{
    bool frequent =
        target->readings > 4 && reading->watched_ns / target->readings < SHORT_INTERVAL_MS * NS_PER_MS;
    if (target->total.note[0])
        TEXT_COPY(reading->note, target->total.note);
    else if (target->rows.full || target->thread_rows.full)
        TEXT_FORMAT(reading->note, "%s shows %zu %s at most; the rest are in the last row",
                    target->rows.full ? "--per-process" : "--per-thread", target->counting->row_limit,
                    target->rows.full ? "processes" : "threads");
    else if (target->rows.late || target->thread_rows.late)
        TEXT_FORMAT(
            reading->note,
            "a new %s row starts when the agent attaches to it; its earlier counts are in the last row",
            target->rows.late ? "process's" : "thread's");
    else if (frequent && counted_target_info(target)->everything)
        TEXT_COPY(reading->note, "the kernel reports the whole machine's CPU time in steps of 10 ms, so each "
                                 "interval can be off by up to 20 ms");
}

static void count_members(struct counted_target *target, struct target_reading *reading)
{
    struct process_counts counts = selection_take_process_counts(target->counting->selection, target->index);
    reading->processes = counts.processes;
    reading->threads = counts.threads;
    reading->peak_processes = counts.peak_processes;
    reading->peak_threads = counts.peak_threads;
    if (!target_kind_has_ids(counted_target_info(target)->kind))
        return;
    /* Of a process that is in the target in part, only the chosen threads count. */
    size_t cursor = 0;
    for (struct tracked_process *process;
         (process = selection_next_process(target->counting->selection, target->index, &cursor));)
        reading->threads -= takes_whole(target, process) ? 0 : (uint64_t)MAX(process->threads, 0);
    cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&target->threads, &cursor));)
        reading->threads += ((const struct counted_thread *)entry->value)->in_total;
    if (target->has_chosen_threads)
        reading->peak_threads = (uint32_t)reading->threads;
}

void counted_target_read(struct counted_target *target, struct target_reading *reading)
{
    const struct selection_target *info = counted_target_info(target);
    const struct event_plan *plan = &target->counting->plan;
    struct thread_times times;
    figures_clear_named(SOURCE_TARGET, reading);
    reading->watched_ns = clock_monotonic_ns() - target->started_ns;
    if (!selection_has_task_events(target->counting->selection))
        counted_threads_refresh(target);
    method(target)->collect(target->method_state, &times);
    update_incomplete(target);

    reading->selector = info->selector;
    TEXT_COPY(reading->name, info->name);
    reading->generation = info->generation;
    reading->matched = info->matched;
    count_members(target, reading);
    reading->incomplete = target->incomplete;
    reading->incomplete_count = target->incomplete_count;

    enum event_status status = method(target)->describe(target->method_state, reading);
    event_counts_report(&target->total, plan, &reading->events);
    event_counts_set_status(&reading->events, status);
    reading->cpu_ns = status == EVENT_COUNTED && plan->groups.count > 0 ? target->total.cpu_ns : UNMEASURED;
    if (reading->cpu_ns != UNMEASURED)
        read_times(target, &times, reading);
    process_rows_report(&target->rows, plan, &reading->by_process);
    process_rows_report(&target->thread_rows, plan, &reading->by_thread);
    target->readings++;
    choose_note(target, reading);
}
