#include "collect/vmm/steal_split.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

/* The two sources are read at different moments, so each may be this far ahead of the other. */
#define AHEAD_NS (100 * NS_PER_MS)

void steal_split_deinit(struct steal_split *split)
{
    VEC_FREE(&split->charged);
    VEC_FREE(&split->reported);
}

void steal_split_charge(struct steal_split *split, struct list_row row)
{
    split->seen_ns += row.amount;
    list_add_holder(&split->charged, &row);
}

static bool is_idle(const struct list_row *row)
{
    return row->kind == ROW_KERNEL && !row->name[0];
}

static uint64_t sum(const struct list *list, bool only_idle)
{
    uint64_t total = 0;
    VEC_EACH(row, list)
        total += !only_idle || is_idle(row) ? row->amount : 0;
    return total;
}

/*
 * While a quota holds a vCPU back, its CPU is idle or runs something that is not to blame. So the quota takes
 * the idle time first, and the rest of its part from everyone alike.
 */
static uint64_t take_quota(struct steal_split *split, uint64_t wait_ns, uint64_t throttled_ns)
{
    throttled_ns += split->spare_throttled_ns;
    uint64_t idle_ns = throttled_ns ? sum(&split->charged, true) : 0,
             busy_ns = sum(&split->charged, false) - idle_ns;
    uint64_t quota_ns = MIN(wait_ns, MAX(throttled_ns, idle_ns));
    split->spare_throttled_ns =
        MIN(quantity_rise(quota_ns, throttled_ns), split->spare_throttled_ns == throttled_ns ? 0 : AHEAD_NS);
    double kept =
        busy_ns ? (double)quantity_rise(quantity_rise(idle_ns, quota_ns), busy_ns) / (double)busy_ns : 0;
    VEC_EACH(row, &split->charged)
        if (quota_ns > 0)
            row->amount = is_idle(row) ? 0 : (uint64_t)((double)row->amount * kept);
    return quota_ns;
}

void steal_split_advance(struct steal_split *split, bool may_be_sleep, struct host_reading *reading)
{
    if (reading->vcpu_wait_ns == UNMEASURED)
        return;
    if (may_be_sleep)
        reading->vcpu_wait_ns = MIN(reading->vcpu_wait_ns, split->seen_ns);

    uint64_t left_ns = quantity_rise(split->wait_ns, reading->vcpu_wait_ns);
    uint64_t throttled_ns = quantity_or_zero(quantity_rise(split->throttled_ns, reading->throttled_ns));
    split->wait_ns += left_ns;
    split->throttled_ns += throttled_ns;
    uint64_t quota_ns = take_quota(split, left_ns, throttled_ns), charged_ns = sum(&split->charged, false);
    list_add_holder(&reading->waited_for, &(struct list_row){.kind = ROW_QUOTA, .amount = quota_ns});
    left_ns -= quota_ns;

    double taken = charged_ns > left_ns ? (double)left_ns / (double)charged_ns : 1;
    double kept = charged_ns > left_ns ? (double)MIN(charged_ns - left_ns, AHEAD_NS) / (double)charged_ns : 0;
    size_t count = 0;
    VEC_EACH(row, &split->charged) {
        struct list_row part = *row;
        part.amount = MIN((uint64_t)((double)row->amount * taken + 1), MIN(left_ns, row->amount));
        left_ns -= part.amount;
        if (is_idle(row))
            TEXT_COPY(part.name, "idle");
        list_add_holder(&reading->waited_for, &part);
        if ((row->amount = (uint64_t)((double)row->amount * kept)))
            split->charged.items[count++] = *row;
    }
    split->charged.count = count;
    list_add_holder(&reading->waited_for, &(struct list_row){.kind = ROW_UNKNOWN, .amount = left_ns});
    list_drop_idle(&reading->waited_for, &split->reported);
}
