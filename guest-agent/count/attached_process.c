#include "count/attached_process.h"

#include <errno.h>

#include "base/clock.h"
#include "base/file.h"

enum {
    /* A process that makes threads without pause never holds still. */
    ATTEMPTS_MAX = 4,
    RETRY_WITHIN_MS = 200,
    OPENS_PER_THREAD_MAX = 16,
    /* A fork copies the counters near its start, and gives notice at its end: this much later, at most. */
    FORK_MS = 20,
};

struct root *root_create(pid_t pid, enum reach reach, bool from_exec)
{
    struct root *root = NEW(struct root);
    root->pid = pid;
    root->placement = (struct placement){.cpu = -1, .reach = reach, .from_exec = from_exec};
    root->cpu_before_ns = UNMEASURED;
    return root;
}

/* Closing also takes the counters from all that have inherited them. */
static void close_threads(struct root *root)
{
    VEC_EACH(thread, &root->threads)
        counters_close(*thread);
    VEC_FREE(&root->threads);
    VEC_FREE(&root->listed);
    VEC_FREE(&root->suspects);
}

void root_destroy(struct root *root)
{
    close_threads(root);
    free(root);
}

static int compare_numbers(const void *left, const void *right)
{
    return (*(const int *)left > *(const int *)right) - (*(const int *)left < *(const int *)right);
}

static void give_up(struct root *root, int code)
{
    close_threads(root);
    if (code == ESRCH)
        root->state = ROOT_GONE;
    else if (code == EMFILE || code == ENFILE || code == ENOMEM)
        root->state = ROOT_NO_ROOM;
    else
        root->state = perf_status_of_errno(code) == EVENT_DENIED ? ROOT_DENIED : ROOT_FAILED;
}

static void begin_attempt(struct root *root)
{
    close_threads(root);
    root->next = 0;
    root->partial = false;
    root->began_ns = clock_monotonic_ns();
    if (root->attempts++ == 0)
        root->tried_ns = root->began_ns;
    if (file_list_numbers(&root->listed, "/proc/%d/task", root->pid) < 0)
        give_up(root, errno == ENOENT ? ESRCH : errno);
    VEC_SORT(&root->listed, compare_numbers);
}

static void open_next(struct root *root, const struct plan *plan)
{
    root->placement.task = root->listed.items[root->next++];
    struct counters *counters;
    int opens = 0;
    do
        counters = counters_open(plan, &root->placement);
    while (!counters && errno == EAGAIN && ++opens < OPENS_PER_THREAD_MAX);

    if (counters) {
        VEC_PUSH(&root->threads, counters);
    } else if (errno == EAGAIN) {
        VEC_PUSH(&root->suspects, root->placement.task);
    } else if (errno == EMFILE && root->threads.count > 0) {
        root->partial = true;
        root->next = root->listed.count;
    } else if (errno != ESRCH) {
        give_up(root, errno);
    }
}

static void find_suspects(struct root *root)
{
    int_vec now = {0};
    file_list_numbers(&now, "/proc/%d/task", root->pid);
    VEC_EACH(tid, &now)
        if (!bsearch(tid, root->listed.items, root->listed.count, sizeof *tid, compare_numbers))
            VEC_PUSH(&root->suspects, *tid);
    VEC_FREE(&now);
}

static void end_attempt(struct root *root, struct process *process)
{
    root->opened_ns = clock_monotonic_ns();
    struct proc_stat stat;
    if (root->threads.count == 0 && root->suspects.count == 0) {
        give_up(root, ESRCH);
        return;
    }
    /* One that has ended by now leaves its counts. One whose pid another has taken leaves the wrong ones. */
    bool confirmed = process_confirm(process, &stat);
    if (!confirmed && proc_read_stat(root->pid, &stat)) {
        give_up(root, ESRCH);
        return;
    }
    root->asleep = confirmed && stat.state == 'S';
    find_suspects(root);
    if (root->suspects.count > 0 && !root->partial && root->attempts < ATTEMPTS_MAX &&
        root->opened_ns - root->tried_ns < RETRY_WITHIN_MS * NS_PER_MS) {
        begin_attempt(root);
        return;
    }
    VEC_FREE(&root->listed);
    root->state = ROOT_OPEN;
}

void root_attach(struct root *root, const struct plan *plan, struct process *process, uint64_t deadline_ns)
{
    if (root->attempts == 0)
        begin_attempt(root);
    while (root->state == ROOT_ATTACHING) {
        if (root->next == root->listed.count)
            end_attempt(root, process);
        else if (root->next > 0 && clock_monotonic_ns() > deadline_ns)
            return;
        else
            open_next(root, plan);
    }
}

enum inheritance root_inheritance(const struct root *root, const struct process *child)
{
    if (root->placement.from_exec)
        return INHERITED;
    if (child->born_ns + child->born_slack_ns < root->began_ns)
        return NOT_INHERITED;
    uint64_t margin_ns = root->asleep && child->born_of_main_thread ? 0 : FORK_MS * NS_PER_MS;
    return root->state == ROOT_OPEN && child->born_ns > root->opened_ns + margin_ns ? INHERITED
                                                                                    : PERHAPS_INHERITED;
}

bool root_collect(struct root *root, const struct plan *plan, struct tally *tally)
{
    bool whole = true;
    VEC_EACH(thread, &root->threads)
        whole &= counters_collect(*thread, plan, tally);
    return whole;
}

bool root_has_suspects(struct root *root)
{
    bool had = root->suspects.count > 0;
    while (root->suspects.count > 0 &&
           !file_exists("/proc/%d/task/%d", root->pid, root->suspects.items[root->suspects.count - 1]))
        root->suspects.count--;
    return had;
}
