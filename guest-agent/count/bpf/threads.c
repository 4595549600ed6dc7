#include "count/bpf/threads.h"

#include "base/clock.h"
#include "base/memory.h"

/* A process that is younger is likely to exec or to move soon, and its tag could come too late. */
#define TAG_AFTER_NS (50 * NS_PER_MS)
/* A process is freed an RCU grace period after it was reaped. */
#define FREED_WITHIN_NS (15 * NS_PER_SECOND)

static void leave_tallies(struct thread *thread)
{
    VEC_EACH(tally, &thread->tallies) {
        (*tally)->threads -= !thread->has_exited;
        tally_release(*tally);
    }
    thread->tallies.count = 0;
}

static void destroy_thread(struct thread *thread)
{
    leave_tallies(thread);
    VEC_FREE(&thread->tallies);
    free(thread->ended);
    free(thread);
}

static struct ended_threads *ended_of(struct thread *leader)
{
    return leader->ended ? leader->ended : (leader->ended = NEW(struct ended_threads));
}

static void remove_thread(struct threads *threads, struct thread *thread)
{
    struct thread *leader = thread->leader == thread->task ? NULL : threads_find(threads, thread->leader);
    if (leader)
        thread_usage_add(&ended_of(leader)->accounted, &thread->account.last.usage);
    destroy_thread(map_remove(&threads->by_task, thread->task));
}

void threads_deinit(struct threads *threads)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&threads->by_task, &cursor));)
        destroy_thread(entry->value);
    map_deinit(&threads->by_task);
    VEC_FREE(&threads->classifiers);
    VEC_FREE(&threads->found);
}

void threads_invalidate(struct threads *threads)
{
    threads->generation++;
}

void threads_add_classifier(struct threads *threads, struct thread_classifier classifier)
{
    VEC_PUSH(&threads->classifiers, classifier);
    threads_invalidate(threads);
}

void threads_remove_classifier(struct threads *threads, const void *context)
{
    for (size_t i = threads->classifiers.count; i > 0; i--)
        if (threads->classifiers.items[i - 1].context == context)
            VEC_REMOVE(&threads->classifiers, i - 1);
    threads_invalidate(threads);
}

static volatile uint32_t *tag_of(const struct threads *threads, pid_t pid)
{
    return &threads->control->tags[(uint32_t)pid % RECORD_TAGS];
}

void threads_untag(const struct threads *threads, pid_t pid)
{
    if (*tag_of(threads, pid))
        *tag_of(threads, pid) = 0;
}

bool thread_has_tally(const struct thread *thread, const struct tally *wanted)
{
    VEC_EACH(tally, &thread->tallies)
        if (*tally == wanted)
            return true;
    return false;
}

static void classify(struct threads *threads, struct thread *thread, const struct record *record,
                     bool is_late)
{
    char comm[sizeof record->thread.comm + 1] = "";
    memcpy(comm, record->thread.comm, sizeof record->thread.comm);
    thread->tid = (pid_t)record->thread.tid;
    thread->leader = record->thread.leader;
    thread->start_ns = record->thread.start_ns;
    thread->cgroup_id = record->thread.cgroup_id;
    thread->generation = threads->generation;
    thread->takes_slices = thread->takes_holders = false;
    thread->interest = INTEREST_IN_NO_SLICES;
    threads->found.count = 0;
    VEC_EACH(classifier, &threads->classifiers) {
        enum interest interest = classifier->classify(classifier->context, thread, comm, &threads->found);
        thread->interest = MAX(thread->interest, interest);
    }
    VEC_EACH(tally, &threads->found) {
        (*tally)->references++;
        (*tally)->threads++;
        (*tally)->is_late |= is_late && !thread_has_tally(thread, *tally);
        thread->takes_slices |= (*tally)->takes_slices;
        thread->takes_holders |= (*tally)->takes_holders;
    }
    leave_tallies(thread);
    VEC_EACH(tally, &threads->found)
        VEC_PUSH(&thread->tallies, *tally);
    if (thread->interest != INTEREST_IN_NO_SLICES)
        threads_untag(threads, thread->pid);
}

void threads_classify(struct threads *threads, struct thread *thread, const struct record *record)
{
    thread->classified_ns = record->time_ns;
    if (!thread->has_exited)
        classify(threads, thread, record, false);
}

void threads_refresh(struct threads *threads, struct thread *thread, const struct record *record,
                     uint64_t run_ns)
{
    if (record->flags & RECORD_EXITING)
        return;
    if (thread->generation != threads->generation || thread->cgroup_id != record->thread.cgroup_id)
        classify(threads, thread, record, run_ns > 0);
    if (thread->interest != INTEREST_IN_NO_SLICES || record->time_ns < thread->classified_ns + TAG_AFTER_NS)
        return;
    /* Two processes whose tags have one place take it from each other only at a listing. */
    volatile uint32_t *tag = tag_of(threads, thread->pid);
    if (*tag != record->thread.tag && (!*tag || record->kind == RECORD_SNAPSHOT))
        *tag = record->thread.tag;
}

uint64_t threads_age_of(const struct threads *threads, const struct record *record)
{
    int64_t age_ns = (int64_t)(record->time_ns - threads->clock_offset_ns - record->thread.since);
    return record->thread.since && age_ns > 0 ? (uint64_t)age_ns : 0;
}

static struct thread_snapshot snapshot_of(const struct threads *threads, const struct record *record)
{
    const struct record_thread *thread = &record->thread;
    return (struct thread_snapshot){record->time_ns, thread->usage, thread->state,
                                    threads_age_of(threads, record), thread->has_false_wait};
}

/* A thread that calls exec takes over the id and the start time of its process. */
static bool is_same_thread(const struct thread *thread, const struct record *record)
{
    return thread->start_ns == record->thread.start_ns ||
           (!thread->has_exited && thread->pid == (pid_t)record->pid && record->thread.tid == record->pid);
}

struct thread *threads_find_or_add(struct threads *threads, const struct record *record)
{
    struct thread *thread = threads_find(threads, record->task);
    if (thread && is_same_thread(thread, record))
        return thread;
    if (record->flags & RECORD_EXITING && record->kind != RECORD_EXIT)
        return NULL;
    if (thread)
        remove_thread(threads, thread);
    thread = NEW(struct thread);
    thread->task = record->task;
    thread->pid = (pid_t)record->pid;
    thread->classified_ns = record->thread.start_ns;
    struct thread_snapshot first = {.time_ns = record->thread.start_ns, .state = THREAD_QUEUED};
    if (first.time_ns < threads->known_since_ns)
        first = snapshot_of(threads, record);
    thread_account_start(&thread->account, &first);
    map_put(&threads->by_task, thread->task, thread);
    classify(threads, thread, record, false);
    return thread;
}

void threads_add_slice(const struct threads *threads, struct thread *thread, const struct slice *slice)
{
    /* A slice without counters began while its process had a tag. */
    if (!slice->is_whole || (!slice->counter_count && threads->control->counter_count)) {
        thread->missed_slice = true;
        return;
    }
    bool is_traced = !(threads->weight > 0);
    thread->stolen_ns += threads->control->excludes_steal ? slice->stolen_ns : 0;
    thread->traced_ns += is_traced ? slice->gross_ns : 0;
    VEC_EACH(tally, &thread->tallies) {
        (*tally)->stolen_ns += is_traced ? slice->stolen_ns : 0;
        if ((*tally)->takes_slices)
            tally_add_slice(*tally, slice, threads->weight);
    }
}

uint64_t threads_charge(const struct threads *threads, struct thread *thread, const struct record *record)
{
    struct thread_snapshot snapshot = snapshot_of(threads, record);
    bool is_traced = !thread->missed_slice && thread->account.last.time_ns >= threads->traced_since_ns;
    struct thread_span span = thread_account_advance(&thread->account, &snapshot, thread->stolen_ns);
    /* The slices of an exit's end are not asked for. */
    thread->was_traced = thread->has_exited ? thread->was_traced : is_traced;
    uint64_t traced_ns = thread->was_traced ? span.usage.run_ns : MIN(span.usage.run_ns, thread->traced_ns);
    bool is_wait_unsure = !is_traced && span.may_have_false_wait && threads->control->has_false_waits;
    VEC_EACH(each, &thread->tallies) {
        struct tally *tally = *each;
        thread_usage_add(&tally->usage, &span.usage);
        tally->io_ns += span.io_ns;
        tally->stopped_ns += span.stopped_ns;
        tally->blocked_ns += span.blocked_ns;
        tally->confined_ns += record->thread.allowed_cpus < threads->online_cpus ? span.usage.wait_ns : 0;
        tally->sleep_estimate_ns += span.sleep_estimate_ns;
        tally->queued_estimate_ns += is_wait_unsure ? span.usage.wait_ns : 0;
        tally->traced_ns += traced_ns;
    }
    thread->missed_slice = false;
    thread->traced_ns = thread->stolen_ns = 0;
    thread->disk_bytes = span.usage.read_bytes + span.usage.write_bytes;
    return span.usage.run_ns;
}

void threads_end(struct threads *threads, struct thread *thread, const struct record *record)
{
    if (record->kind == RECORD_FREE || record->thread.tid != record->pid) {
        remove_thread(threads, thread);
        return;
    }
    VEC_EACH(tally, &thread->tallies)
        (*tally)->threads -= !thread->has_exited;
    thread->has_exited = true;
    thread->takes_slices = false;
}

bool threads_charge_brief(struct threads *threads, const struct record *exit)
{
    struct thread *leader = threads_find(threads, exit->thread.leader);
    if (!leader || leader->interest == INTEREST_IN_THREADS || leader->generation != threads->generation ||
        exit->thread.start_ns < threads->known_since_ns || threads_find(threads, exit->task))
        return false;
    struct thread brief = {.tallies = leader->tallies, .missed_slice = true};
    brief.account.last = (struct thread_snapshot){.time_ns = exit->thread.start_ns, .state = THREAD_QUEUED};
    threads_charge(threads, &brief, exit);
    thread_usage_add(&ended_of(leader)->accounted, &brief.account.last.usage);
    return true;
}

static struct thread_usage settle(struct ended_threads *ended)
{
    const struct thread_usage *kernel = &ended->by_kernel, *ours = &ended->accounted;
    struct thread_usage rest = {.run_ns = quantity_rise(ours->run_ns, kernel->run_ns),
                                .sleeps = quantity_rise(ours->sleeps, kernel->sleeps),
                                .preemptions = quantity_rise(ours->preemptions, kernel->preemptions),
                                .minor_faults = quantity_rise(ours->minor_faults, kernel->minor_faults),
                                .major_faults = quantity_rise(ours->major_faults, kernel->major_faults)};
    thread_usage_add(&ended->accounted, &rest);
    return rest;
}

void threads_note_ended(struct threads *threads, struct thread *thread, const struct record_ended *ended)
{
    if (!ended->run_ns && !ended->minor_faults)
        return;
    ended_of(thread)->by_kernel = (struct thread_usage){.run_ns = ended->run_ns,
                                                        .sleeps = ended->sleeps,
                                                        .preemptions = ended->preemptions,
                                                        .minor_faults = ended->minor_faults,
                                                        .major_faults = ended->major_faults};
    /* What ended before the first look at the process is history. */
    if (!thread->listing && thread->start_ns < threads->known_since_ns)
        settle(thread->ended);
}

/* Unless records were lost, the rest is only the run time of the threads' exits after their last records. */
static void settle_all(const struct threads *threads, bool lost_records)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&threads->by_task, &cursor));) {
        const struct thread *thread = entry->value;
        if (!thread->ended)
            continue;
        struct thread_usage rest = settle(thread->ended);
        if (!lost_records)
            rest = (struct thread_usage){.run_ns = rest.run_ns};
        VEC_EACH(tally, &thread->tallies) {
            if ((*tally)->takes_part)
                continue;
            thread_usage_add(&(*tally)->usage, &rest);
            (*tally)->traced_ns += !lost_records && threads->traced_since_ns != UINT64_MAX ? rest.run_ns : 0;
        }
    }
}

void threads_end_listing(struct threads *threads, uint64_t listed_ns, bool lost_records)
{
    VEC(struct thread *) gone = {0};
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&threads->by_task, &cursor));) {
        struct thread *thread = entry->value;
        if (thread->listing != threads->listing &&
            thread->account.last.time_ns + (thread->has_exited ? FREED_WITHIN_NS : 0) < listed_ns)
            VEC_PUSH(&gone, thread);
    }
    VEC_EACH(thread, &gone)
        remove_thread(threads, *thread);
    VEC_FREE(&gone);
    settle_all(threads, lost_records);
}
