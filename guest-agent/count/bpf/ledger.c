#include "count/bpf/ledger.h"

#include "base/clock.h"
#include "base/memory.h"

/* An exec renames a process before its arguments can be reported. Its account stays open for both. */
enum {
    PROVISIONAL_MS = 10
};

/* A process or a thread. */
struct subject {
    uint32_t key;
    struct subject *process; /* of a thread */
    VEC(struct subject *) threads;
    tally_vec tallies, tallies_at_exec;
    unsigned thread_followers;
    struct account *bound, *provisional;
    uint64_t provisional_ns;
    bool changed;
};

static uint32_t key_of(pid_t pid, pid_t tid)
{
    return tid ? (uint32_t)tid | SHARED_THREAD_KEY : (uint32_t)pid;
}

static void mark_changed(struct ledger *ledger, struct subject *subject)
{
    if (!subject->changed)
        VEC_PUSH(&ledger->changed, (int)subject->key);
    subject->changed = true;
}

static struct subject *find_or_add(struct ledger *ledger, pid_t pid, pid_t tid)
{
    struct subject *subject = map_get(&ledger->subjects, key_of(pid, tid));
    if (!subject) {
        subject = NEW(struct subject);
        subject->key = key_of(pid, tid);
        map_put(&ledger->subjects, subject->key, subject);
    }
    if (tid && !subject->process) {
        subject->process = find_or_add(ledger, pid, 0);
        VEC_PUSH(&subject->process->threads, subject);
        mark_changed(ledger, subject->process);
    }
    return subject;
}

static void free_subject(struct subject *subject)
{
    VEC_FREE(&subject->threads);
    VEC_FREE(&subject->tallies);
    VEC_FREE(&subject->tallies_at_exec);
    free(subject);
}

void ledger_init(struct ledger *ledger, struct program *program)
{
    *ledger = (struct ledger){0};
    accounts_init(&ledger->accounts, program);
}

void ledger_deinit(struct ledger *ledger)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&ledger->subjects, &cursor));)
        free_subject(entry->value);
    map_deinit(&ledger->subjects);
    VEC_FREE(&ledger->changed);
    accounts_deinit(&ledger->accounts);
}

/* A thread has its process's tallies too. */
static void list_tallies(const struct subject *subject, tally_vec *tallies)
{
    VEC_EACH(tally, &subject->tallies)
        tallies_add(tallies, *tally);
    if (subject->process)
        list_tallies(subject->process, tallies);
}

/* Adds or removes a tally, also in the subject's provisional account unless that is to stay as it is. */
static void change(struct ledger *ledger, struct subject *subject, struct tally *tally, bool add,
                   bool provisional_too)
{
    mark_changed(ledger, subject);
    if (subject->provisional && provisional_too && add)
        tallies_add(&subject->provisional->tallies, tally);
    else if (subject->provisional && provisional_too)
        tallies_remove(&subject->provisional->tallies, tally);
    VEC_EACH(thread, &subject->threads)
        change(ledger, *thread, tally, add, provisional_too);
}

bool ledger_add(struct ledger *ledger, pid_t pid, pid_t tid, struct tally *tally)
{
    struct subject *subject = find_or_add(ledger, pid, tid), *process = subject->process;
    tallies_add(&subject->tallies, tally);
    change(ledger, subject, tally, true, true);
    /* Until it is bound, a new process runs under one account, which is taken to be its main thread's. */
    if (tid == pid && !subject->provisional && process->provisional && process->threads.count == 1) {
        tallies_add(&process->provisional->tallies, tally);
        return true;
    }
    return subject->provisional != NULL;
}

void ledger_add_at_exec(struct ledger *ledger, pid_t pid, struct tally *tally)
{
    tallies_add(&find_or_add(ledger, pid, 0)->tallies_at_exec, tally);
}

void ledger_remove(struct ledger *ledger, pid_t pid, pid_t tid, struct tally *tally, bool from_event)
{
    struct subject *subject = map_get(&ledger->subjects, key_of(pid, tid));
    if (!subject)
        return;
    tallies_remove(&subject->tallies, tally);
    tallies_remove(&subject->tallies_at_exec, tally);
    change(ledger, subject, tally, false, from_event);
}

void ledger_follow_threads(struct ledger *ledger, pid_t pid, bool follow)
{
    struct subject *process = find_or_add(ledger, pid, 0);
    process->thread_followers += follow ? 1U : -1U;
    mark_changed(ledger, process);
}

static void start_at_exec(struct ledger *ledger, struct subject *process)
{
    VEC_EACH(tally, &process->tallies_at_exec)
        (*tally)->overflowed |= !ledger_add(ledger, (pid_t)process->key, 0, *tally);
    process->tallies_at_exec.count = 0;
}

void ledger_handle(struct ledger *ledger, const struct shared_event *event)
{
    if (!event->key)
        return;
    bool is_thread = event->key & SHARED_THREAD_KEY;
    struct subject *subject = find_or_add(ledger, (pid_t)event->pid, is_thread ? (pid_t)event->tid : 0);
    mark_changed(ledger, subject);
    if (event->account) {
        if (subject->provisional)
            accounts_close(&ledger->accounts, subject->provisional);
        subject->provisional = accounts_adopt(&ledger->accounts, event->account);
        subject->provisional_ns = event->time_ns;
        list_tallies(subject, &subject->provisional->tallies);
        if (!is_thread && subject->threads.count == 1)
            list_tallies(subject->threads.items[0], &subject->provisional->tallies);
    } else if (subject->provisional) {
        /* No account was free. What is decided now must not go back to before this change. */
        subject->provisional->users = 1;
        if (subject->bound)
            accounts_release(&ledger->accounts, subject->bound);
        subject->bound = subject->provisional;
        subject->provisional = NULL;
    }
    if (event->kind == SHARED_RENAME || event->kind == SHARED_EXEC)
        start_at_exec(ledger, subject);
}

static void bind(struct ledger *ledger, struct subject *subject)
{
    tally_vec tallies = {0};
    if (subject->tallies.count > 0)
        list_tallies(subject, &tallies);
    struct account *account = tallies.count > 0 ? accounts_acquire(&ledger->accounts, &tallies) : NULL;
    bool split = subject->thread_followers > 0 || subject->threads.count > 0;
    /* The program removes the entry of an unwatched key only if it has no open account. */
    if (subject->provisional && !account)
        accounts_close(&ledger->accounts, subject->provisional);
    bool bound =
        program_bind(ledger->accounts.program, subject->key, account ? account->reference : 0, split);
    VEC_EACH(tally, &tallies)
        (*tally)->overflowed |= !account || !bound;
    VEC_FREE(&tallies);
    if (subject->provisional)
        accounts_close(&ledger->accounts, subject->provisional);
    if (subject->bound)
        accounts_release(&ledger->accounts, subject->bound);
    subject->bound = account;
    subject->provisional = NULL;
}

static void remove_if_unused(struct ledger *ledger, struct subject *subject)
{
    if (subject->tallies.count || subject->tallies_at_exec.count || subject->threads.count ||
        subject->thread_followers)
        return;
    struct subject *process = subject->process;
    for (size_t i = process ? process->threads.count : 0; i > 0; i--)
        if (process->threads.items[i - 1] == subject)
            VEC_REMOVE(&process->threads, i - 1);
    if (process && process->threads.count == 0)
        mark_changed(ledger, process);
    map_remove(&ledger->subjects, subject->key);
    free_subject(subject);
}

bool ledger_commit(struct ledger *ledger, bool *rebound)
{
    uint64_t now_ns = clock_monotonic_ns();
    size_t kept = 0;
    /* The list can grow meanwhile. */
    for (size_t i = 0; i < ledger->changed.count; i++) {
        struct subject *subject = map_get(&ledger->subjects, (uint64_t)ledger->changed.items[i]);
        if (subject->provisional && now_ns < subject->provisional_ns + PROVISIONAL_MS * NS_PER_MS) {
            ledger->changed.items[kept++] = (int)subject->key;
            continue;
        }
        bind(ledger, subject);
        *rebound = true;
        subject->changed = false;
        remove_if_unused(ledger, subject);
    }
    ledger->changed.count = kept;
    return kept > 0;
}
