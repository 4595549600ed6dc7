#include "count/times/split.h"

#include "base/clock.h"

/* /proc/stat moves in steps of 10 ms, and each running thread's scheduler time at every tick. */
#define STEP_NS (20 * NS_PER_MS)
/* A throttled span is added up when it ends, at most one period of the quota before the threads' waits are.
 */
#define QUOTA_PERIOD_NS (100 * NS_PER_MS)

static uint64_t scale(uint64_t value, uint64_t numerator, uint64_t denominator)
{
    return denominator ? (uint64_t)((double)value * (double)numerator / (double)denominator) : 0;
}

/*
 * Stolen time is what the clock has and the scheduler has not, up to the guest's steal. Until the scheduler
 * has been seen to leave steal out, the target gets its share of the steal that is likely to have hit
 * running tasks.
 */
static uint64_t find_stolen(struct time_split *split, uint64_t cpu_ns, uint64_t ran_ns,
                            const struct machine_span *machine)
{
    uint64_t available_ns = machine->steal_ns + split->spare_steal_ns;
    split->gap_ns += ran_ns == UNMEASURED ? 0 : (int64_t)cpu_ns - (int64_t)ran_ns;
    uint64_t gap_ns = MIN((uint64_t)MAX(split->gap_ns, 0), available_ns);
    uint64_t share_ns = scale(cpu_ns, machine->running_steal.likely_ns, MAX(machine->busy_ns, cpu_ns));
    uint64_t lag_ns = MAX(STEP_NS, scale(STEP_NS, cpu_ns, machine->span_ns));
    split->scheduler_excludes_steal |= gap_ns > 2 * lag_ns && gap_ns > share_ns / 2;
    uint64_t stolen_ns = MIN(split->scheduler_excludes_steal ? gap_ns : MAX(gap_ns, share_ns), cpu_ns);
    split->stolen_estimate_ns += quantity_rise(gap_ns, stolen_ns);
    split->gap_ns =
        MAX(MIN(split->gap_ns - (int64_t)MIN(stolen_ns, gap_ns), (int64_t)lag_ns), -(int64_t)lag_ns);
    split->spare_steal_ns = MIN(quantity_rise(stolen_ns, available_ns), STEP_NS);
    return stolen_ns;
}

/*
 * A cgroup's throttled time is that of its run queues. The target's threads were runnable for that share of
 * their time, but no more of them can have waited at once than were runnable on average.
 */
static uint64_t find_throttled(struct time_split *split, uint64_t cpu_ns, uint64_t wait_ns, uint64_t span_ns,
                               const struct quota_span *quota)
{
    uint64_t throttled_ns = quota->throttled_ns + split->spare_throttled_ns, runnable_ns = cpu_ns + wait_ns;
    uint64_t by_share_ns = scale(runnable_ns, throttled_ns, throttled_ns + MAX(quota->usage_ns, cpu_ns));
    uint64_t by_threads_ns = MAX(throttled_ns, scale(throttled_ns, runnable_ns, span_ns));
    uint64_t found_ns = MIN(wait_ns, MIN(by_share_ns, by_threads_ns));
    split->spare_throttled_ns =
        MIN(quantity_rise(found_ns, throttled_ns), quota->throttled_ns ? QUOTA_PERIOD_NS : 0);
    return found_ns;
}

static uint64_t advance(uint64_t *last, uint64_t now)
{
    uint64_t rise = quantity_rise(*last, now);
    *last += rise == UNMEASURED ? 0 : rise;
    return rise;
}

void time_split_advance(struct time_split *split, const struct thread_times *times,
                        const struct machine_span *machine, const struct quota_span *quota,
                        struct target_reading *reading)
{
    uint64_t cpu_ns = advance(&split->last.cpu_ns, times->cpu_ns),
             ran_ns = advance(&split->last.ran_ns, times->ran_ns);
    uint64_t wait_ns = advance(&split->last.wait_ns, times->wait_ns),
             io_ns = advance(&split->last.io_ns, times->io_ns);
    if (times->knows_steal) {
        uint64_t stolen_ns = quantity_rise(ran_ns, cpu_ns);
        uint64_t estimate_ns = advance(&split->last.stolen_estimate_ns, times->stolen_estimate_ns);
        split->stolen_ns += stolen_ns;
        split->stolen_estimate_ns += MIN(estimate_ns, stolen_ns);
    } else if (machine->steal_ns != UNMEASURED) {
        split->stolen_ns += find_stolen(split, cpu_ns, ran_ns, machine);
    }
    bool has_steal = times->knows_steal || machine->steal_ns != UNMEASURED;
    if (wait_ns != UNMEASURED) {
        uint64_t throttled_ns = quota->throttled_ns == UNMEASURED
                                    ? 0
                                    : find_throttled(split, cpu_ns, wait_ns, machine->span_ns, quota);
        split->throttled_ns += throttled_ns;
        split->queued_ns += wait_ns - throttled_ns;
    }
    reading->running_ns = split->last.cpu_ns - split->stolen_ns;
    reading->stolen_ns = has_steal ? split->stolen_ns : UNMEASURED;
    reading->stolen_estimate_ns = has_steal ? split->stolen_estimate_ns : UNMEASURED;
    reading->queued_estimate_ns = wait_ns == UNMEASURED ? UNMEASURED : times->wait_estimate_ns;
    reading->sleep_estimate_ns = io_ns == UNMEASURED ? UNMEASURED : times->sleep_estimate_ns;
    reading->queued_ns = wait_ns == UNMEASURED ? UNMEASURED : split->queued_ns;
    reading->guest_throttled_ns =
        wait_ns == UNMEASURED || quota->throttled_ns == UNMEASURED ? UNMEASURED : split->throttled_ns;
    reading->stopped_ns = times->has_details ? times->stopped_ns : UNMEASURED;
    reading->blocked_ns = times->has_details ? times->blocked_ns : UNMEASURED;
    reading->read_bytes = times->has_details ? times->read_bytes : UNMEASURED;
    reading->write_bytes = times->has_details ? times->write_bytes : UNMEASURED;
    reading->kernel_ns = times->has_details ? times->kernel_ns : UNMEASURED;
    reading->queued_confined_ns = times->has_details ? times->confined_ns : UNMEASURED;
    reading->io_wait_ns = io_ns == UNMEASURED ? UNMEASURED : split->last.io_ns;
}
