#include "collect/exits/join.h"

#include "base/text.h"

/* The clock's bounds are worked out once for the exits of this long a stretch. */
#define STRETCH_NS NS_PER_MS

enum {
    OWNER_NOT_YET = -1
};

void join_deinit(struct join *join)
{
    VEC_FREE(&join->waiting);
    VEC_FREE(&join->idle);
    VEC_FREE(&join->other);
    VEC_EACH(counts, &join->targets)
        VEC_FREE(counts);
    VEC_FREE(&join->targets);
    VEC_FREE(&join->last_counts);
    VEC_EACH(target, &join->result.by_target)
        exit_reasons_deinit(&target->reasons);
    VEC_FREE(&join->result.by_target);
}

void join_add_exit(struct join *join, const struct single_exit *exit)
{
    if (join->waiting.count < JOIN_EXITS_MAX)
        VEC_PUSH(&join->waiting, *exit);
}

void join_drop(struct join *join, uint64_t until_ns)
{
    size_t kept = 0;
    VEC_EACH(exit, &join->waiting)
        if (exit->time_ns > until_ns)
            join->waiting.items[kept++] = *exit;
    join->waiting.count = kept;
}

static struct join_count *count_at(join_counts *counts, size_t reason)
{
    while (counts->count <= reason)
        (void)VEC_ADD(counts);
    return &counts->items[reason];
}

/* The index in `targets` of the target of that name, or SIZE_MAX. */
static size_t target_index(struct join *join, const char *name)
{
    const struct target_exits *target = exits_find_target(&join->result, name);
    if (target)
        return (size_t)(target - join->result.by_target.items);
    if (!name[0] || join->targets.count == JOIN_TARGETS_MAX)
        return SIZE_MAX;
    struct target_exits *added = VEC_ADD(&join->result.by_target);
    TEXT_COPY(added->name, name);
    (void)VEC_ADD(&join->targets);
    return join->targets.count - 1;
}

static int compare_cpu(const void *number, const void *cpu)
{
    uint32_t left = *(const uint32_t *)number, right = ((const struct timeline_cpu *)cpu)->cpu;
    return (left > right) - (left < right);
}

/* Who ran from `first_ns` to `last_ns` of the guest's time. */
static int64_t owner_during(const struct timeline *timeline, uint32_t number, int64_t first_ns,
                            int64_t last_ns)
{
    const struct timeline_cpu *cpu =
        timeline->cpus.count
            ? bsearch(&number, timeline->cpus.items, timeline->cpus.count, sizeof *cpu, compare_cpu)
            : NULL;
    if (!cpu || first_ns < (int64_t)cpu->start_ns)
        return OWNER_UNKNOWN;

    size_t low = 0, high = cpu->spans.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((int64_t)cpu->spans.items[middle].end_ns <= first_ns)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == cpu->spans.count)
        return OWNER_NOT_YET;
    return last_ns < (int64_t)cpu->spans.items[low].end_ns ? cpu->spans.items[low].owner : OWNER_UNKNOWN;
}

/* Bounds that hold from `start_ns` to the end of its stretch. */
static struct clock_bounds bounds_of_stretch(const struct clock_fit *clock, uint64_t start_ns)
{
    struct clock_bounds first = clock_fit_at(clock, start_ns),
                        last = clock_fit_at(clock, start_ns + STRETCH_NS);
    return (struct clock_bounds){MIN(first.low_ns, last.low_ns), MAX(first.high_ns, last.high_ns)};
}

static join_counts *counts_of(struct join *join, const size_t *targets, int64_t owner)
{
    if (owner == OWNER_IDLE)
        return &join->idle;
    if (owner == OWNER_OTHER)
        return &join->other;
    if (owner >= OWNER_FIRST_TARGET && targets[owner - OWNER_FIRST_TARGET] != SIZE_MAX)
        return &join->targets.items[targets[owner - OWNER_FIRST_TARGET]];
    return NULL;
}

void join_place(struct join *join, const struct join_input *input)
{
    const struct timeline *timeline = input->timeline;
    join->result.attributed = true;
    size_t *targets = memory_allocate(timeline->targets.count + 1, sizeof *targets);
    for (size_t i = 0; i < timeline->targets.count; i++)
        targets[i] = target_index(join, timeline->targets.items[i].name);

    struct clock_bounds offset = {0};
    uint64_t stretch_end_ns = 0;
    size_t kept = 0;
    VEC_EACH(exit, &join->waiting) {
        if (exit->time_ns >= stretch_end_ns) {
            offset = bounds_of_stretch(input->clock, exit->time_ns);
            stretch_end_ns = exit->time_ns + STRETCH_NS;
        }
        int64_t time_ns = (int64_t)exit->time_ns;
        int64_t owner = owner_during(timeline, input->cpu_of(input->context, exit->tid),
                                     time_ns - offset.high_ns, time_ns - offset.low_ns);
        if (owner == OWNER_NOT_YET)
            join->waiting.items[kept++] = *exit;
        join_counts *counts = counts_of(join, targets, owner);
        if (!counts)
            continue;
        struct join_count *count = count_at(counts, exit->reason);
        ++*(join->cut_ns && exit->time_ns > join->cut_ns ? &count->later : &count->due);
        join->error_ns = MAX(join->error_ns, clock_bounds_error_ns(offset));
    }
    join->waiting.count = kept;
    free(targets);
}

void join_cut(struct join *join, uint64_t time_ns)
{
    join->cut_ns = time_ns;
}

/* What is due, as far as the reason's room allows. */
static uint64_t settle(const join_counts *counts, size_t reason, uint64_t *room)
{
    uint64_t settled = reason < counts->count ? MIN(counts->items[reason].due, *room) : 0;
    *room -= settled;
    return settled;
}

static void advance(join_counts *counts)
{
    VEC_EACH(count, counts)
        *count = (struct join_count){.due = count->later};
}

static void add_to_target(struct target_exits *target, const char *name, uint64_t count)
{
    struct exit_reason *reason = exit_reasons_find(&target->reasons, name);
    if (!reason) {
        reason = VEC_ADD(&target->reasons);
        TEXT_COPY(reason->name, name);
        reason->time_ns = UNMEASURED;
    }
    reason->count += count;
}

static bool is_listed(const struct guest_reading *guest, const char *name)
{
    VEC_EACH(target, &guest->targets)
        if (text_equal(target->name, name))
            return true;
    return false;
}

/* Every listed target has a row, since one that never ran has had no exits, and no other gains any. */
static void follow_listing(struct join *join, const struct guest_reading *guest)
{
    VEC_EACH(target, &guest->targets)
        target_index(join, target->name);
    for (size_t target = 0; target < join->targets.count; target++) {
        join_counts *counts = &join->targets.items[target];
        if (is_listed(guest, join->result.by_target.items[target].name))
            continue;
        for (size_t reason = 0; reason < counts->count; reason++) {
            count_at(&join->other, reason)->due += counts->items[reason].due;
            counts->items[reason].due = 0;
        }
    }
}

const struct exits *join_finish(struct join *join, const struct exits *reading,
                                const struct guest_reading *guest)
{
    struct exits *result = &join->result;
    if (guest && result->attributed)
        follow_listing(join, guest);
    for (size_t index = 0; index < reading->reasons.count; index++) {
        const struct exit_reason *reason = &reading->reasons.items[index];
        if (index == join->last_counts.count)
            VEC_PUSH(&join->last_counts, 0);
        uint64_t room = quantity_rise(join->last_counts.items[index], reason->count);
        join->last_counts.items[index] = reason->count;
        for (size_t target = 0; target < join->targets.count; target++) {
            uint64_t count = settle(&join->targets.items[target], index, &room);
            if (count)
                add_to_target(&result->by_target.items[target], reason->name, count);
        }
        result->idle += settle(&join->idle, index, &room);
        result->other += settle(&join->other, index, &room);
    }
    VEC_EACH(counts, &join->targets)
        advance(counts);
    advance(&join->idle);
    advance(&join->other);
    join_drop(join, join->cut_ns);
    result->clock_error_ns = join->error_ns ? join->error_ns : UNMEASURED;
    join->cut_ns = join->error_ns = 0;
    result->total = reading->total;
    result->lost = reading->lost;
    result->reasons = reading->reasons;
    result->by_vcpu = reading->by_vcpu;
    return result;
}
