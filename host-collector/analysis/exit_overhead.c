#include "analysis/exit_overhead.h"
#include "analysis/own_exits.h"

/* An exit that is shorter than a scheduler's time slice is taken to hold no wait for a CPU. */
#define SHORTEST_WAIT_NS (UINT64_C(1) << 19)
/* A correction of more than one part in so many makes the result an estimate. */
#define EXACT_PARTS 20

static double bucket_middle_ns(size_t bucket)
{
    return (double)(exit_bucket_start(bucket) + exit_bucket_start(bucket + 1)) / 2;
}

static uint64_t count_stops(const struct exit_reason *reason)
{
    uint64_t stops = 0;
    for (size_t bucket = exit_bucket_of(EXIT_STOP_NS); reason->histogram && bucket < EXIT_BUCKETS; bucket++)
        stops = quantity_add(stops, MIN(reason->histogram[bucket], QUANTITY_MAX));
    return stops;
}

/* A stop's bucket is wider than all the other exits together, so their time is taken from their own buckets.
 */
uint64_t exit_time_without_stops(const struct exit_reason *reason)
{
    if (reason->time_ns == UNMEASURED || !count_stops(reason))
        return reason->time_ns;
    double short_ns = 0, least_stopped_ns = 0;
    for (size_t bucket = 0; bucket < EXIT_BUCKETS; bucket++) {
        if (exit_bucket_start(bucket) < EXIT_STOP_NS)
            short_ns += (double)reason->histogram[bucket] * bucket_middle_ns(bucket);
        else
            least_stopped_ns += (double)reason->histogram[bucket] * (double)exit_bucket_start(bucket);
    }
    return (uint64_t)MAX(MIN(short_ns, (double)reason->time_ns - least_stopped_ns), 0);
}

/* What a reason's exits would take if each took the median time. */
static uint64_t typical_time_ns(const struct exit_reason *reason, uint64_t time_ns)
{
    uint64_t median_ns = exit_reason_percentile(reason, 0.5);
    return median_ns < SHORTEST_WAIT_NS ? median_ns * MIN(reason->count, time_ns / median_ns) : 0;
}

double exit_guests_part(const struct vm_snapshot *vm, const struct exit_reason *reason)
{
    return 1 - (double)own_exits_of(vm, reason) / (double)MAX(reason->count, 1);
}

static uint64_t part_of(uint64_t value, double part)
{
    return part < 1 ? (uint64_t)((double)value * part) : value;
}

/*
 * It is not known which exits the waits for a CPU fell in, so all of the waiting is taken off, but never down
 * to less than what the exits typically took. And exits cannot have taken more time than the vCPUs ran.
 */
struct exit_overhead exit_overhead_of(const struct vm_snapshot *vm)
{
    struct exit_overhead overhead = {0};
    uint64_t elapsed_ns = UNMEASURED, typical_ns = 0;
    VEC_EACH(reason, &vm->exits.reasons) {
        bool is_idle = exit_reason_is_idle(reason->name);
        double guests_part = exit_guests_part(vm, reason);
        overhead.count = quantity_add(overhead.count, is_idle ? 0 : reason->count - own_exits_of(vm, reason));
        if (reason->time_ns == UNMEASURED)
            continue;
        uint64_t stops = is_idle ? 0 : count_stops(reason);
        uint64_t time_ns = is_idle ? 0 : stops ? exit_time_without_stops(reason) : reason->time_ns;
        elapsed_ns = quantity_add(elapsed_ns, part_of(time_ns, guests_part));
        if (is_idle)
            continue;
        typical_ns = quantity_add(typical_ns, part_of(typical_time_ns(reason, time_ns), guests_part));
        overhead.stops = quantity_add(overhead.stops, stops);
        overhead.stopped_ns = quantity_add(overhead.stopped_ns, quantity_rise(time_ns, reason->time_ns));
    }
    overhead.time_ns = elapsed_ns;
    if (elapsed_ns == UNMEASURED)
        return overhead;

    const struct host_snapshot *host = &vm->host;
    bool has_wait = vm->has_host && host->vcpu_wait_ns != UNMEASURED;
    bool covers_span = has_wait && host->untimed_ns <= vm->span_ns / EXACT_PARTS;
    uint64_t wait_ns = has_wait ? host->vcpu_wait_ns : 0;
    overhead.time_ns = MAX(quantity_rise(wait_ns, elapsed_ns), typical_ns);
    overhead.is_estimate = overhead.stops || own_exits_total(vm) > overhead.count / EXACT_PARTS ||
                           (vm->has_host && !covers_span) || wait_ns > elapsed_ns / EXACT_PARTS;
    if (covers_span && overhead.time_ns > host->vcpu_run_ns) {
        overhead.time_ns = host->vcpu_run_ns;
        overhead.is_estimate = true;
    }
    return overhead;
}

/* An exit that is longer than this is taken for a pause, which not every VMM reports. */
#define PAUSE_NS (UINT64_C(1) << 29)

uint64_t exit_blocked_ns(const struct vm_snapshot *vm)
{
    uint64_t awake_ns = quantity_add(vm->host.vcpu_run_ns, vm->host.vcpu_wait_ns), faults_ns = 0;
    VEC_EACH(reason, &vm->exits.reasons) {
        if (!reason->histogram || reason->time_ns <= awake_ns / 4 || !exit_reason_is_fault(reason->name))
            continue;
        double paused_ns = 0;
        for (size_t bucket = exit_bucket_of(PAUSE_NS); bucket < EXIT_BUCKETS; bucket++)
            paused_ns += (double)reason->histogram[bucket] * (double)exit_bucket_start(bucket + 1);
        faults_ns =
            quantity_add(faults_ns, (uint64_t)MAX((double)quantity_or_zero(reason->time_ns) - paused_ns, 0));
    }
    return vm->has_host ? quantity_or_zero(quantity_rise(awake_ns, faults_ns)) : 0;
}

static double weight(const struct vm_snapshot *vm, const struct exit_reason *reason)
{
    return exit_guests_part(vm, reason) *
           (double)(reason->time_ns == UNMEASURED ? reason->count : exit_time_without_stops(reason));
}

/* The time of an exit at which the vCPU lost its CPU is mostly waiting, so a rare reason is never the worst.
 */
const struct exit_reason *exit_worst_reason(const struct vm_snapshot *vm,
                                            const struct exit_overhead *overhead)
{
    const struct exit_reason *worst = NULL;
    VEC_EACH(reason, &vm->exits.reasons)
        if (!exit_reason_is_idle(reason->name) &&
            reason->count >= overhead->count / (2 * vm->exits.reasons.count) &&
            (!worst || weight(vm, reason) > weight(vm, worst)))
            worst = reason;
    return worst;
}
