#include "count/target/counted_target.h"

#include "base/clock.h"

/* In intervals shorter than this, the resolution of the kernel's idle time is noticeable. */
enum {
    SHORT_INTERVAL_MS = 200
};

static const struct counting_method_calls *method(const struct counted_target *target)
{
    return target->counting->method;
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
    method(target)->destroy(target->method_state);
    process_rows_deinit(&target->rows);
    process_rows_deinit(&target->thread_rows);
    target_times_deinit(&target->times);
    event_counts_deinit(&target->total);
}

void counted_target_change(struct counted_target *target, const struct target_change *change)
{
    target->times.quota.stale |= change->kind == TARGET_JOINED;
    method(target)->change(target->method_state, change);
}

void counted_target_note_thread(struct counted_target *target, pid_t pid, pid_t tid)
{
    if (counted_target_info(target)->kind == TARGET_PID)
        TEXT_FORMAT(target->total.note, "%d is a thread of process %d, so only that thread is counted", tid,
                    pid);
}

uint64_t counted_target_work(struct counted_target *target, uint64_t deadline_ns)
{
    target->starting = false;
    return method(target)->work ? method(target)->work(target->method_state, deadline_ns) : COUNTING_IDLE;
}

static struct target_usage collect(struct counted_target *target)
{
    struct target_usage usage = {.times = {.ran_ns = UNMEASURED, .wait_ns = UNMEASURED, .io_ns = UNMEASURED},
                                 .processes = UNMEASURED,
                                 .threads = UNMEASURED};
    method(target)->collect(target->method_state, &usage);
    usage.times.cpu_ns = target->total.cpu_ns;
    return usage;
}

static void read_times(struct counted_target *target, const struct target_usage *usage,
                       struct target_reading *reading)
{
    struct counting_context *counting = target->counting;
    target_times_read(&target->times, &counting->times, counting->selection, target->index, &usage->times,
                      &usage->holders, reading);
}

void counted_target_start(struct counted_target *target)
{
    struct target_reading unused = {0};
    target->started_ns = clock_monotonic_ns();
    struct target_usage usage = collect(target);
    VEC_FREE(&usage.holders);
    selection_take_process_counts(target->counting->selection, target->index);
    event_counts_clear(&target->total);
    VEC_EACH(row, &target->rows.list)
        event_counts_clear(&(*row)->counts);
    VEC_EACH(row, &target->thread_rows.list)
        event_counts_clear(&(*row)->counts);
    target->is_started = true;
    read_times(target, &(struct target_usage){0}, &unused);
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

static void count_members(struct counted_target *target, const struct target_usage *usage,
                          struct target_reading *reading)
{
    struct process_counts counts = selection_take_process_counts(target->counting->selection, target->index);
    reading->processes = counts.processes;
    reading->threads = counts.threads;
    reading->peak_processes = counts.peak_processes;
    reading->peak_threads = counts.peak_threads;
    if (usage->processes != UNMEASURED)
        reading->processes = reading->peak_processes = (uint32_t)usage->processes;
    if (usage->threads != UNMEASURED)
        reading->threads = reading->peak_threads = (uint32_t)usage->threads;
}

void counted_target_read(struct counted_target *target, struct target_reading *reading)
{
    const struct selection_target *info = counted_target_info(target);
    const struct event_plan *plan = &target->counting->plan;
    figures_clear_named(SOURCE_TARGET, reading);
    reading->watched_ns = clock_monotonic_ns() - target->started_ns;
    struct target_usage usage = collect(target);
    update_incomplete(target);

    reading->selector = info->selector;
    TEXT_COPY(reading->name, info->name);
    reading->generation = info->generation;
    reading->matched = info->matched;
    count_members(target, &usage, reading);
    reading->incomplete = target->incomplete;
    reading->incomplete_count = target->incomplete_count;

    reading->method = usage.method;
    if (!target->counting->shares_counters)
        TEXT_COPY(reading->method_reason, target->counting->method_reason.text);
    else if (usage.method != COUNTING_SHARED)
        TEXT_COPY(reading->method_reason, "the target is the whole machine");
    reading->unsampled_ns = usage.unsampled_ns;
    event_counts_report(&target->total, plan, &reading->events);
    event_counts_set_status(&reading->events, usage.status);
    reading->cpu_ns =
        usage.status == EVENT_COUNTED && plan->groups.count > 0 ? target->total.cpu_ns : UNMEASURED;
    if (reading->cpu_ns != UNMEASURED)
        read_times(target, &usage, reading);
    VEC_FREE(&usage.holders);
    process_rows_report(&target->rows, plan, &reading->by_process);
    process_rows_report(&target->thread_rows, plan, &reading->by_thread);
    target->readings++;
    choose_note(target, reading);
}
