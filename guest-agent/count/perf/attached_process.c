#include "count/perf/attached_process.h"

#include <errno.h>

#include "base/clock.h"
#include "base/file.h"

enum {
    /* Limit the retries: a process that creates threads continuously never has a stable thread list. */
    ATTEMPTS_MAX = 4,
    RETRY_WITHIN_MS = 200,
    OPENS_PER_THREAD_MAX = 16,
    /*
     * A fork copies the counters near its start and emits its perf record at its end, at most this much
     * later.
     */
    FORK_MS = 20,
};

struct attached_process *attached_process_create(pid_t pid, enum plan_part part, enum inherit_mode inherit,
                                                 bool enable_on_exec)
{
    struct attached_process *attached = NEW(struct attached_process);
    attached->pid = pid;
    attached->scope =
        (struct counter_scope){.cpu = -1, .part = part, .inherit = inherit, .enable_on_exec = enable_on_exec};
    attached->cpu_before_ns = UNMEASURED;
    return attached;
}

/* Closing also removes the counters from all tasks that inherited them. */
static void close_threads(struct attached_process *attached)
{
    VEC_EACH(thread, &attached->threads)
        counter_set_close(*thread);
    VEC_FREE(&attached->threads);
    VEC_FREE(&attached->listed);
    VEC_FREE(&attached->racing_threads);
}

void attached_process_destroy(struct attached_process *attached)
{
    close_threads(attached);
    free(attached);
}

static int compare_numbers(const void *left, const void *right)
{
    return (*(const int *)left > *(const int *)right) - (*(const int *)left < *(const int *)right);
}

static void give_up(struct attached_process *attached, int code)
{
    close_threads(attached);
    if (code == ESRCH)
        attached->state = ATTACH_EXITED;
    else if (code == EMFILE || code == ENFILE || code == ENOMEM)
        attached->state = ATTACH_NO_RESOURCES;
    else
        attached->state = perf_status_of_errno(code) == EVENT_DENIED ? ATTACH_DENIED : ATTACH_FAILED;
}

static void begin_attempt(struct attached_process *attached)
{
    close_threads(attached);
    attached->next = 0;
    attached->partial = false;
    attached->attempt_start_ns = clock_monotonic_ns();
    if (attached->attempts++ == 0)
        attached->first_attempt_ns = attached->attempt_start_ns;
    if (file_list_numbers(&attached->listed, "/proc/%d/task", attached->pid) < 0)
        give_up(attached, errno == ENOENT ? ESRCH : errno);
    VEC_SORT(&attached->listed, compare_numbers);
}

static void open_next(struct attached_process *attached, const struct event_plan *plan)
{
    attached->scope.task = attached->listed.items[attached->next++];
    struct counter_set *counters;
    int opens = 0;
    do
        counters = counter_set_open(plan, &attached->scope);
    while (!counters && errno == EAGAIN && ++opens < OPENS_PER_THREAD_MAX);

    if (counters) {
        VEC_PUSH(&attached->threads, counters);
    } else if (errno == EAGAIN) {
        VEC_PUSH(&attached->racing_threads, attached->scope.task);
    } else if (errno == EMFILE && attached->threads.count > 0) {
        attached->partial = true;
        attached->next = attached->listed.count;
    } else if (errno != ESRCH) {
        give_up(attached, errno);
    }
}

static void find_racing_threads(struct attached_process *attached)
{
    int_vec now = {0};
    file_list_numbers(&now, "/proc/%d/task", attached->pid);
    VEC_EACH(tid, &now)
        if (!bsearch(tid, attached->listed.items, attached->listed.count, sizeof *tid, compare_numbers))
            VEC_PUSH(&attached->racing_threads, *tid);
    VEC_FREE(&now);
}

static void end_attempt(struct attached_process *attached, struct tracked_process *process)
{
    attached->opened_ns = clock_monotonic_ns();
    struct proc_stat stat;
    if (attached->threads.count == 0 && attached->racing_threads.count == 0) {
        give_up(attached, ESRCH);
        return;
    }
    /*
     * If the process has exited by now, its counts are still valid. If its pid was reused, we opened the
     * wrong process.
     */
    bool confirmed = process_read_stat(process, &stat);
    if (!confirmed && proc_read_stat(attached->pid, &stat)) {
        give_up(attached, ESRCH);
        return;
    }
    attached->asleep = confirmed && stat.state == 'S';
    find_racing_threads(attached);
    if (attached->racing_threads.count > 0 && !attached->partial && attached->attempts < ATTEMPTS_MAX &&
        attached->opened_ns - attached->first_attempt_ns < RETRY_WITHIN_MS * NS_PER_MS) {
        begin_attempt(attached);
        return;
    }
    VEC_FREE(&attached->listed);
    attached->state = ATTACH_DONE;
}

void attached_process_attach(struct attached_process *attached, const struct event_plan *plan,
                             struct tracked_process *process, uint64_t deadline_ns)
{
    if (attached->attempts == 0)
        begin_attempt(attached);
    while (attached->state == ATTACH_IN_PROGRESS) {
        if (attached->next == attached->listed.count)
            end_attempt(attached, process);
        else if (attached->next > 0 && clock_monotonic_ns() > deadline_ns)
            return;
        else
            open_next(attached, plan);
    }
}

enum inheritance attached_process_inheritance(const struct attached_process *attached,
                                              const struct tracked_process *child)
{
    if (attached->scope.enable_on_exec)
        return INHERITED;
    if (child->start_ns + child->start_uncertainty_ns < attached->attempt_start_ns)
        return NOT_INHERITED;
    uint64_t margin_ns = attached->asleep && child->forked_by_main_thread ? 0 : FORK_MS * NS_PER_MS;
    return attached->state == ATTACH_DONE && child->start_ns > attached->opened_ns + margin_ns
               ? INHERITED
               : MAYBE_INHERITED;
}

bool attached_process_collect(struct attached_process *attached, const struct event_plan *plan,
                              struct event_counts *counts)
{
    bool complete = true;
    VEC_EACH(thread, &attached->threads)
        complete &= counter_set_collect(*thread, plan, counts);
    return complete;
}

bool attached_process_has_racing_threads(struct attached_process *attached)
{
    bool had = attached->racing_threads.count > 0;
    while (attached->racing_threads.count > 0 &&
           !file_exists("/proc/%d/task/%d", attached->pid,
                        attached->racing_threads.items[attached->racing_threads.count - 1]))
        attached->racing_threads.count--;
    return had;
}
