#include "count/bpf/thread_account.h"

#include "base/clock.h"
#include "base/macros.h"
#include "model/status.h"

/* The clocks disagree a little. A wait that is further ahead of the time that has passed is not a wait. */
#define WAIT_CARRIED_NS (10 * NS_PER_MS)

enum {
    /* A guest that is nearly idle has windows only every few seconds, so the sample must forget quickly. */
    SAMPLED_SLEEPS_MAX = 8
};

static bool is_asleep(const struct thread_snapshot *snapshot)
{
    return snapshot->state >= THREAD_ASLEEP;
}

static uint64_t run_time(const struct thread_snapshot *snapshot)
{
    return snapshot->usage.run_ns + (snapshot->state == THREAD_RUNNING ? snapshot->age_ns : 0);
}

static uint64_t wait_time(const struct thread_snapshot *snapshot)
{
    return snapshot->usage.wait_ns + (snapshot->state == THREAD_QUEUED ? snapshot->age_ns : 0);
}

/* What the kernel's figure will be once the thread runs. */
static uint64_t claimed_wait_time(const struct thread_snapshot *snapshot)
{
    return wait_time(snapshot) + (snapshot->has_false_wait ? snapshot->age_ns : 0);
}

void thread_account_start(struct thread_account *account, const struct thread_snapshot *snapshot)
{
    *account = (struct thread_account){.last = *snapshot};
    account->awaits_no_disk = snapshot->state == THREAD_AWAITS_COMPLETIONS;
    account->last.usage.run_ns = run_time(snapshot);
    account->last.usage.wait_ns = claimed_wait_time(snapshot);
}

static uint64_t advance(__u64 *mark, uint64_t now, uint64_t most)
{
    uint64_t rise = now > *mark ? MIN(now - *mark, most) : 0;
    *mark += rise;
    return rise;
}

/* A thread that waits for completions waits for a disk if it has just given one work. */
static enum thread_state resolve_state(struct thread_account *account, enum thread_state state,
                                       const struct thread_usage *since_last)
{
    bool has_used_disk = account->has_used_disk || since_last->read_bytes || since_last->write_bytes;
    account->has_used_disk = has_used_disk && state < THREAD_ASLEEP;
    if (state != THREAD_AWAITS_COMPLETIONS)
        return state;
    bool is_same_wait = account->last.state == THREAD_IN_IO && !since_last->sleeps;
    account->awaits_no_disk = !is_same_wait && !has_used_disk;
    return account->awaits_no_disk ? THREAD_ASLEEP : THREAD_IN_IO;
}

/* The parts of the time asleep: up to the first wake-up, from there to the last sleep, and since that. */
struct sleep_parts {
    uint64_t head_ns, inner_ns, tail_ns;
    enum thread_state first, last;
};

static uint64_t time_in(const struct sleep_parts *parts, enum thread_state state, double inner_share)
{
    return (parts->first == state ? parts->head_ns : 0) + (uint64_t)(inner_share * (double)parts->inner_ns) +
           (parts->last == state ? parts->tail_ns : 0);
}

static double share_of_ends(const struct sleep_parts *parts, enum thread_state state)
{
    int ends = (parts->first >= THREAD_ASLEEP) + (parts->last >= THREAD_ASLEEP);
    return (double)((parts->first == state) + (parts->last == state)) / MAX(ends, 1);
}

/*
 * The kernel keeps no time for I/O unless delay accounting is on. But the time asleep is known, and so are
 * the kinds of the sleeps at the two ends of the span. Only the sleeps in between need the sample. While the
 * scheduler program is attached there are none, since each sleep starts with a snapshot.
 */
static void divide_sleep(const struct thread_account *account, const struct thread_snapshot *now,
                         enum thread_state state, uint64_t asleep_ns, struct thread_span *span)
{
    const struct thread_snapshot *last = &account->last;
    uint64_t inner_sleeps = quantity_rise(is_asleep(now), span->usage.sleeps);
    uint64_t tail_ns = is_asleep(now) && span->usage.sleeps ? MIN(now->age_ns, asleep_ns) : 0;
    uint64_t rest_ns = asleep_ns - tail_ns, inner_ns = inner_sleeps ? rest_ns : 0;
    if (inner_sleeps && is_asleep(last) && account->sampled_sleeps)
        inner_ns = MIN(rest_ns, inner_sleeps * (account->sampled_ns / account->sampled_sleeps));
    const struct sleep_parts parts = {rest_ns - inner_ns, inner_ns, tail_ns, last->state, state};
    double io_share = inner_sleeps && account->sampled_ns
                          ? (double)account->sampled_io_ns / (double)account->sampled_ns
                          : share_of_ends(&parts, THREAD_IN_IO);
    double stopped_share = MIN(share_of_ends(&parts, THREAD_STOPPED), 1 - io_share);
    double blocked_share = MIN(share_of_ends(&parts, THREAD_BLOCKED), 1 - io_share - stopped_share);
    span->io_ns = time_in(&parts, THREAD_IN_IO, io_share);
    span->stopped_ns = time_in(&parts, THREAD_STOPPED, stopped_share);
    span->blocked_ns = time_in(&parts, THREAD_BLOCKED, MAX(blocked_share, 0));
    span->sleep_estimate_ns = inner_sleeps ? rest_ns : 0;
}

struct thread_span thread_account_advance(struct thread_account *account, const struct thread_snapshot *now,
                                          uint64_t stolen_ns)
{
    struct thread_snapshot *last = &account->last;
    struct thread_usage *marks = &last->usage;
    struct thread_span span = {0};
    if (now->time_ns < last->time_ns)
        return span;
    uint64_t left_ns = now->time_ns - last->time_ns;
    left_ns -= span.usage.run_ns = advance(&marks->run_ns, run_time(now), left_ns);
    left_ns -= span.usage.wait_ns = advance(&marks->wait_ns, wait_time(now), left_ns);
    advance(&marks->wait_ns, quantity_rise(now->has_false_wait ? 0 : WAIT_CARRIED_NS, claimed_wait_time(now)),
            UINT64_MAX);
    span.usage.sleeps = advance(&marks->sleeps, now->usage.sleeps, UINT64_MAX);
    span.usage.preemptions = advance(&marks->preemptions, now->usage.preemptions, UINT64_MAX);
    span.usage.minor_faults = advance(&marks->minor_faults, now->usage.minor_faults, UINT64_MAX);
    span.usage.major_faults = advance(&marks->major_faults, now->usage.major_faults, UINT64_MAX);
    span.usage.migrations = advance(&marks->migrations, now->usage.migrations, UINT64_MAX);
    span.usage.kernel_ns = advance(&marks->kernel_ns, now->usage.kernel_ns, UINT64_MAX);
    span.usage.read_bytes = advance(&marks->read_bytes, now->usage.read_bytes, UINT64_MAX);
    span.usage.write_bytes = advance(&marks->write_bytes, now->usage.write_bytes, UINT64_MAX);
    span.may_have_false_wait =
        last->has_false_wait || (span.usage.migrations && (span.usage.sleeps || is_asleep(last)));
    enum thread_state state = resolve_state(account, now->state, &span.usage);
    divide_sleep(account, now, state, quantity_rise(stolen_ns, left_ns), &span);
    last->time_ns = now->time_ns;
    last->state = state;
    last->has_false_wait = now->has_false_wait;
    return span;
}

/* The length of the slice before the sleep is taken to be the thread's mean. */
void thread_account_sample_sleep(struct thread_account *account, uint64_t away_ns, bool was_in_io)
{
    const struct thread_usage *usage = &account->last.usage;
    uint64_t slice_ns = usage->run_ns / (usage->sleeps + usage->preemptions + 1);
    was_in_io &= !account->awaits_no_disk;
    if (!was_in_io && away_ns < 2 * slice_ns)
        return; /* it may have been preempted */
    if (account->sampled_sleeps == SAMPLED_SLEEPS_MAX) {
        account->sampled_sleeps /= 2;
        account->sampled_ns /= 2;
        account->sampled_io_ns /= 2;
    }
    uint64_t slept_ns = MAX(quantity_rise(slice_ns, away_ns), away_ns / 2);
    account->sampled_sleeps++;
    account->sampled_ns += slept_ns;
    account->sampled_io_ns += was_in_io ? slept_ns : 0;
}

void thread_usage_add(struct thread_usage *sum, const struct thread_usage *part)
{
    sum->run_ns += part->run_ns;
    sum->wait_ns += part->wait_ns;
    sum->sleeps += part->sleeps;
    sum->preemptions += part->preemptions;
    sum->minor_faults += part->minor_faults;
    sum->major_faults += part->major_faults;
    sum->migrations += part->migrations;
    sum->kernel_ns += part->kernel_ns;
    sum->read_bytes += part->read_bytes;
    sum->write_bytes += part->write_bytes;
}
