#include "collect/exits/exit_tally.h"

#include "base/text.h"

enum {
    CACHED_KEYS_MAX = 4 * EXIT_TALLY_REASONS_MAX
};

void exit_tally_init(struct exit_tally *tally, const struct exit_format *format, bool timed)
{
    *tally = (struct exit_tally){.format = format, .timed = timed};
}

void exit_tally_deinit(struct exit_tally *tally)
{
    exits_deinit(&tally->exits);
    VEC_FREE(&tally->threads);
    map_deinit(&tally->indexes);
}

static size_t index_of_name(struct exit_tally *tally, const char *name)
{
    exit_reason_vec *reasons = &tally->exits.reasons;
    if (reasons->count >= EXIT_TALLY_REASONS_MAX - 1 && !exit_reasons_find(reasons, name))
        name = EXIT_TALLY_OTHER_REASONS;

    struct exit_reason *reason = exit_reasons_find(reasons, name);
    if (!reason) {
        reason = VEC_ADD(reasons);
        TEXT_COPY(reason->name, name);
        reason->time_ns = tally->timed ? 0 : UNMEASURED;
        reason->histogram = tally->timed ? memory_allocate(EXIT_BUCKETS, sizeof(uint64_t)) : NULL;
    }
    return (size_t)(reason - reasons->items);
}

size_t exit_tally_reason(struct exit_tally *tally, exit_key key)
{
    uintptr_t cached = (uintptr_t)map_get(&tally->indexes, key);
    if (cached)
        return cached - 1;

    char name[EXIT_NAME_SIZE];
    exit_format_name(tally->format, key, name);
    size_t index = index_of_name(tally, name);
    if (tally->indexes.count < CACHED_KEYS_MAX)
        map_put(&tally->indexes, key, (void *)(uintptr_t)(index + 1));
    return index;
}

size_t exit_tally_other_reasons(struct exit_tally *tally)
{
    return index_of_name(tally, EXIT_TALLY_OTHER_REASONS);
}

size_t exit_tally_thread(struct exit_tally *tally, uint32_t tid)
{
    for (size_t i = 0; i < tally->threads.count; i++)
        if (tally->threads.items[i].tid == tid)
            return i;
    if (tally->threads.count == EXIT_TALLY_THREADS_MAX - 1)
        tid = 0;
    if (tally->threads.count < EXIT_TALLY_THREADS_MAX)
        VEC_ADD(&tally->threads)->tid = tid;
    return tally->threads.count - 1;
}

void exit_tally_count(struct exit_tally *tally, size_t reason, size_t thread, uint64_t count)
{
    tally->exits.reasons.items[reason].count += count;
    tally->threads.items[thread].count += count;
    tally->exits.total += count;
}

void exit_tally_time(struct exit_tally *tally, size_t reason, uint64_t ns)
{
    tally->exits.reasons.items[reason].time_ns += ns;
    tally->exits.reasons.items[reason].histogram[exit_bucket_of(ns)]++;
}

void exit_tally_detail(struct exit_tally *tally, size_t reason, const struct list_row *detail)
{
    struct list *details = &tally->exits.reasons.items[reason].details;
    bool has_room = details->count < EXIT_TALLY_ADDRESSES_MAX;
    VEC_EACH(known, details)
        has_room |= row_is_same(known, detail);
    if (has_room)
        list_add(details, detail, SIZE_MAX);
}

void exit_tally_lose(struct exit_tally *tally, uint64_t count)
{
    tally->exits.lost += count;
    tally->exits.total += count;
}

void exit_tally_reach(struct exit_tally *tally, uint64_t total)
{
    exit_tally_lose(tally, quantity_rise(tally->exits.total, total));
}

void exit_tally_copy(struct exit_tally *tally, struct exits *copy)
{
    copy->total = tally->exits.total;
    copy->lost = tally->exits.lost;
    copy->clock_error_ns = UNMEASURED;
    for (size_t i = 0; i < tally->exits.reasons.count; i++) {
        struct exit_reason *reason = &tally->exits.reasons.items[i];
        if (i == copy->reasons.count)
            VEC_ADD(&copy->reasons)->histogram =
                tally->timed ? memory_allocate(EXIT_BUCKETS, sizeof(uint64_t)) : NULL;
        uint64_t *histogram = copy->reasons.items[i].histogram;
        if (histogram)
            memcpy(histogram, reason->histogram, EXIT_BUCKETS * sizeof *histogram);
        struct exit_reason fresh = *reason;
        fresh.histogram = histogram;
        fresh.details = copy->reasons.items[i].details;
        list_drop_idle(&reason->details, &fresh.details);
        copy->reasons.items[i] = fresh;
    }
}
