#include "analysis/exit_sums.h"

#include "base/text.h"

static void unshare_reasons(exit_reason_vec *reasons)
{
    VEC_UNSHARE(reasons);
    VEC_EACH(reason, reasons) {
        VEC_UNSHARE(&reason->details);
        if (reason->histogram)
            reason->histogram = memory_copy(reason->histogram, EXIT_BUCKETS * sizeof *reason->histogram);
    }
}

void exit_sums_copy(struct exits *copy, const struct exits *exits)
{
    *copy = *exits;
    unshare_reasons(&copy->reasons);
    VEC_UNSHARE(&copy->by_vcpu);
    VEC_UNSHARE(&copy->by_target);
    VEC_EACH(target, &copy->by_target)
        unshare_reasons(&target->reasons);
}

void exit_sums_keep(struct exits *kept, const struct exits *exits)
{
    /* The histograms are most of it, and their memory can stay. */
    exit_reason_vec old = kept->reasons;
    struct exits rest = *exits;
    kept->reasons = rest.reasons = (exit_reason_vec){0};
    exits_deinit(kept);
    exit_sums_copy(kept, &rest);
    kept->reasons = exits->reasons;
    VEC_UNSHARE(&kept->reasons);
    for (size_t i = 0; i < kept->reasons.count; i++) {
        struct exit_reason *reason = &kept->reasons.items[i];
        const size_t size = EXIT_BUCKETS * sizeof *reason->histogram;
        VEC_UNSHARE(&reason->details);
        if (reason->histogram && i < old.count && old.items[i].histogram) {
            reason->histogram = memcpy(old.items[i].histogram, reason->histogram, size);
            old.items[i].histogram = NULL;
        } else if (reason->histogram) {
            reason->histogram = memory_copy(reason->histogram, size);
        }
    }
    exit_reasons_deinit(&old);
}

static struct vcpu_exits *find_vcpu(const struct exits *exits, uint32_t vcpu)
{
    VEC_EACH(entry, &exits->by_vcpu)
        if (entry->vcpu == vcpu)
            return entry;
    return NULL;
}

/* Written so that the compiler uses vectors: a long report spends much of its time in these two. */
static void subtract_buckets(uint64_t *restrict buckets, const uint64_t *restrict before)
{
    for (size_t i = 0; i < EXIT_BUCKETS; i++) {
        uint64_t rise = buckets[i] - before[i];
        buckets[i] = rise & ((rise >> 63) - 1); /* 0 if it fell */
    }
}

static void add_buckets(uint64_t *restrict sums, const uint64_t *restrict parts)
{
    for (size_t i = 0; i < EXIT_BUCKETS; i++)
        sums[i] += parts[i];
}

/* Lists mostly keep their order, so the same index is tried first. */
static struct exit_reason *find_reason(const exit_reason_vec *reasons, const char *name, size_t index)
{
    bool in_place = index < reasons->count && text_equal(reasons->items[index].name, name);
    return in_place ? &reasons->items[index] : exit_reasons_find(reasons, name);
}

/* Adds what `now` has gained since `before`, unless that is nothing. */
static void add_rise(exit_reason_vec *rises, const struct exit_reason *before, const struct exit_reason *now)
{
    uint64_t count = quantity_rise(before->count, now->count);
    uint64_t time_ns = quantity_rise(before->time_ns, now->time_ns);
    if (!count && (!time_ns || time_ns == UNMEASURED))
        return;
    struct exit_reason *rise = &rises->items[rises->count++];
    *rise = *now;
    rise->count = count;
    rise->time_ns = time_ns;
    if (now->histogram)
        rise->histogram = memory_copy(now->histogram, EXIT_BUCKETS * sizeof *now->histogram);
    if (now->histogram && before->histogram)
        subtract_buckets(rise->histogram, before->histogram);
    lists_between(&rise->details, &before->details, &now->details, 1);
}

/* `before` may be NULL. */
static exit_reason_vec reasons_between(const exit_reason_vec *before, const exit_reason_vec *now)
{
    static const struct exit_reason none;
    exit_reason_vec rises = {0};
    VEC_RESERVE(&rises, now->count);
    VEC_EACH(reason, now) {
        const struct exit_reason *earlier =
            before ? find_reason(before, reason->name, (size_t)(reason - now->items)) : NULL;
        add_rise(&rises, earlier ? earlier : &none, reason);
    }
    return rises;
}

void exit_sums_between(struct exits *rise, const struct exits *before, const struct exits *now)
{
    *rise = *now;
    rise->total = quantity_rise(before->total, now->total);
    rise->lost = quantity_rise(before->lost, now->lost);
    rise->idle = quantity_rise(before->idle, now->idle);
    rise->other = quantity_rise(before->other, now->other);
    rise->reasons = reasons_between(&before->reasons, &now->reasons);
    VEC_UNSHARE(&rise->by_vcpu);
    VEC_EACH(entry, &rise->by_vcpu) {
        const struct vcpu_exits *earlier = find_vcpu(before, entry->vcpu);
        entry->count = quantity_rise(earlier ? earlier->count : 0, entry->count);
    }
    VEC_UNSHARE(&rise->by_target);
    VEC_EACH(target, &rise->by_target) {
        const struct target_exits *earlier = exits_find_target(before, target->name);
        target->reasons = reasons_between(earlier ? &earlier->reasons : NULL, &target->reasons);
    }
    exit_sums_sort(rise);
}

static void add_reasons(exit_reason_vec *sums, const exit_reason_vec *parts)
{
    VEC_EACH(part, parts) {
        struct exit_reason *sum = find_reason(sums, part->name, (size_t)(part - parts->items));
        if (!sum) {
            sum = VEC_ADD(sums);
            TEXT_COPY(sum->name, part->name);
            sum->time_ns = UNMEASURED;
        }
        sum->count = quantity_add(sum->count, part->count);
        sum->time_ns = quantity_add(sum->time_ns, part->time_ns);
        lists_add(&sum->details, &part->details, 1);
        if (!part->histogram)
            continue;
        if (!sum->histogram)
            sum->histogram = memory_allocate(EXIT_BUCKETS, sizeof *sum->histogram);
        add_buckets(sum->histogram, part->histogram);
    }
}

void exit_sums_add(struct exits *sum, const struct exits *part)
{
    sum->total = quantity_add(sum->total, part->total);
    sum->lost = quantity_add(sum->lost, part->lost);
    add_reasons(&sum->reasons, &part->reasons);
    sum->detailed |= part->detailed;
    VEC_EACH(entry, &part->by_vcpu) {
        struct vcpu_exits *known = find_vcpu(sum, entry->vcpu);
        if (known)
            known->count = quantity_add(known->count, entry->count);
        else
            VEC_PUSH(&sum->by_vcpu, *entry);
    }
    if (!part->attributed)
        return;
    /* A total's clock error is the worst that was measured. */
    if (!sum->attributed || sum->clock_error_ns == UNMEASURED)
        sum->clock_error_ns = part->clock_error_ns;
    else if (part->clock_error_ns != UNMEASURED)
        sum->clock_error_ns = MAX(sum->clock_error_ns, part->clock_error_ns);
    sum->attributed = true;
    sum->idle = quantity_add(sum->idle, part->idle);
    sum->other = quantity_add(sum->other, part->other);
    VEC_EACH(target, &part->by_target) {
        struct target_exits *known = exits_find_target(sum, target->name);
        if (!known) {
            known = VEC_ADD(&sum->by_target);
            TEXT_COPY(known->name, target->name);
        }
        add_reasons(&known->reasons, &target->reasons);
    }
}

static int compare_reasons(const void *left, const void *right)
{
    const struct exit_reason *one = left, *other = right;
    if (one->count != other->count)
        return one->count > other->count ? -1 : 1;
    return strcmp(one->name, other->name);
}

void exit_sums_sort(struct exits *exits)
{
    VEC_SORT(&exits->reasons, compare_reasons);
    VEC_EACH(reason, &exits->reasons)
        list_sort(&reason->details);
    VEC_EACH(target, &exits->by_target)
        VEC_SORT(&target->reasons, compare_reasons);
}
