#include "model/exits.h"

#include "base/text.h"

enum {
    FIRST_OCTAVE = 7
};

void exit_reason_deinit(struct exit_reason *reason)
{
    free(reason->histogram);
    reason->histogram = NULL;
    VEC_FREE(&reason->details);
}

void exit_reasons_deinit(exit_reason_vec *reasons)
{
    VEC_EACH(reason, reasons)
        exit_reason_deinit(reason);
    VEC_FREE(reasons);
}

void exits_deinit(struct exits *exits)
{
    exit_reasons_deinit(&exits->reasons);
    VEC_FREE(&exits->by_vcpu);
    VEC_EACH(target, &exits->by_target)
        exit_reasons_deinit(&target->reasons);
    VEC_FREE(&exits->by_target);
    *exits = (struct exits){0};
}

struct exit_reason *exit_reasons_find(const exit_reason_vec *reasons, const char *name)
{
    VEC_EACH(reason, reasons)
        if (reason->name[0] == name[0] && text_equal(reason->name, name))
            return reason;
    return NULL;
}

struct target_exits *exits_find_target(const struct exits *exits, const char *name)
{
    VEC_EACH(target, &exits->by_target)
        if (text_equal(target->name, name))
            return target;
    return NULL;
}

uint64_t exit_reasons_total(const exit_reason_vec *reasons)
{
    uint64_t total = 0;
    VEC_EACH(reason, reasons)
        total = quantity_add(total, reason->count);
    return total;
}

uint64_t exits_uncertain(const struct exits *exits)
{
    uint64_t placed = quantity_add(exits->idle, exits->other);
    VEC_EACH(target, &exits->by_target)
        placed = quantity_add(placed, exit_reasons_total(&target->reasons));
    return quantity_rise(placed, exits->total);
}

bool exit_reason_is_idle(const char *name)
{
    static const char *const idle[] = {"hlt", "idle-halt", "wfx"};
    return text_find(idle, ARRAY_COUNT(idle), name) >= 0;
}

bool exit_reason_is_fault(const char *name)
{
    static const char *const faults[] = {"ept_violation", "npf", "dabt_low", "iabt_low"};
    return text_find(faults, ARRAY_COUNT(faults), name) >= 0;
}

size_t exit_bucket_of(uint64_t ns)
{
    if (ns < 1U << FIRST_OCTAVE)
        return 0;
    size_t octave = 63 - (size_t)__builtin_clzll(ns);
    size_t bucket = 1 + (octave - FIRST_OCTAVE) * 4 + (ns >> (octave - 2) & 3);
    return MIN(bucket, (size_t)EXIT_BUCKETS - 1);
}

uint64_t exit_bucket_start(size_t bucket)
{
    return bucket ? (4 + (uint64_t)(bucket - 1) % 4) << ((bucket - 1) / 4 + FIRST_OCTAVE - 2) : 0;
}

uint64_t exit_reason_percentile(const struct exit_reason *reason, double share)
{
    if (!reason->histogram)
        return UNMEASURED;
    double timed = 0, seen = 0;
    for (size_t bucket = 0; bucket < EXIT_BUCKETS; bucket++)
        timed += (double)reason->histogram[bucket];
    for (size_t bucket = 0; bucket < EXIT_BUCKETS; bucket++) {
        seen += (double)reason->histogram[bucket];
        if (seen > 0 && seen >= share * timed)
            return (exit_bucket_start(bucket) + exit_bucket_start(bucket + 1)) / 2;
    }
    return UNMEASURED;
}
