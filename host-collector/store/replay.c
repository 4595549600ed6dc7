#include "store/replay.h"

#include <malloc.h>

#include "analysis/merge/merge.h"
#include "analysis/vm_match.h"
#include "base/clock.h"
#include "base/text.h"

int replay_check_vms(const struct replay *replay, struct error *error)
{
    const struct recording_facts *facts = recording_facts(replay->recording);
    VEC_EACH(pattern, &replay->vms) {
        struct vm_search search = {.pattern = *pattern};
        VEC_EACH(vm, &facts->vms)
            vm_search_offer(&search, vm);
        if (vm_search_finish(&search, error) < 0)
            return error_prefix(error, "%s", facts->path);
    }
    return 0;
}

struct span_search {
    struct replay *replay;
    struct moment from, to;
    struct recording_tick start, previous;
};

static uint64_t middle_as(const struct moment *moment, const struct recording_tick *begin,
                          const struct recording_tick *end)
{
    uint64_t half = (end->elapsed_ns - begin->elapsed_ns) / 2;
    return quantity_rise(half, moment->kind == MOMENT_AFTER_START ? end->elapsed_ns : end->wall_ns);
}

static void consider_tick(void *context, const struct recording_tick *tick)
{
    struct span_search *search = context;
    struct replay *replay = search->replay;
    const struct moment *from = &search->from, *to = &search->to;
    if (!search->start.number) {
        search->start = *tick;
    } else if ((!from->kind || middle_as(from, &search->previous, tick) >= from->ns) &&
               (!to->kind || middle_as(to, &search->previous, tick) < to->ns)) {
        if (!replay->first.number)
            replay->first = search->previous;
        replay->last = *tick;
    }
    search->previous = *tick;
}

int replay_plan(struct replay *replay, struct error *error)
{
    const char *path = recording_facts(replay->recording)->path;
    struct span_search search = {.replay = replay};
    /* Some moments depend on where the recording ends. */
    if (MAX(replay->from.kind, replay->to.kind) >= MOMENT_BEFORE_END &&
        recording_each_tick(replay->recording, consider_tick, &search, error) < 0)
        return -1;
    struct moment_bounds bounds = {search.start.wall_ns, search.previous.wall_ns, search.previous.elapsed_ns};
    search = (struct span_search){replay, .from = moment_resolve(replay->from, bounds),
                                  .to = moment_resolve(replay->to, bounds)};
    replay->first = replay->last = (struct recording_tick){0};
    if (recording_each_tick(replay->recording, consider_tick, &search, error) < 0)
        return -1;
    if (replay->last.number)
        return 0;
    if (search.previous.number < 2)
        return error_set(error, "%s has no interval: it ends before its first", path);
    char span[256];
    replay_describe_span(&(struct replay){.first = search.start, .last = search.previous}, span, sizeof span);
    return error_set(error, "%s has no interval in that span: it runs from %s", path, span);
}

bool replay_has_chosen(const struct replay *replay, const struct vm_identity *vm)
{
    VEC_EACH(pattern, &replay->vms)
        if (vm_match(*pattern, vm))
            return true;
    return replay->vms.count == 0;
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/*
 * Totals grow with each new VM, target, event and process that a sample names, and a crafted file can rename
 * them all in a few bytes. The merge and the views hold several copies of a sample, each larger than the
 * sample itself.
 */
static int check_memory(const struct recording_facts *facts, size_t heap_before, struct error *error)
{
    const uint64_t copies = 8;
    if (quantity_rise(heap_before, heap_bytes()) / copies <= facts->decoded_bytes_max)
        return 0;
    return error_set(error, "%s is damaged: it would take far more memory than a recording of this size can",
                     facts->path);
}

int replay_run(const struct replay *replay, struct replay_hook hook, struct snapshot *totals,
               struct error *error)
{
    struct merge *merge = merge_create(totals != NULL);
    struct sample chosen = {0};
    size_t heap_before = heap_bytes();
    int result = 0;
    for (int64_t number = replay->first.number; number <= replay->last.number && result == 0; number++) {
        const struct sample *sample = recording_read(replay->recording, number, error);
        if (!sample) {
            result = -1;
            break;
        }
        chosen.wall_ns = sample->wall_ns;
        chosen.elapsed_ns = sample->elapsed_ns;
        chosen.vms.count = 0;
        VEC_EACH(vm, &sample->vms)
            if (replay_has_chosen(replay, &vm->vm))
                VEC_PUSH(&chosen.vms, *vm);
        const struct snapshot *interval = merge_add(merge, &chosen);
        result = check_memory(recording_facts(replay->recording), heap_before, error);
        if (result == 0 && hook.interval && number > replay->first.number)
            result = hook.interval(hook.context, interval, sample->elapsed_ns, error);
    }
    if (result == 0 && totals)
        merge_totals(merge, totals);
    VEC_FREE(&chosen.vms);
    merge_destroy(merge);
    return result;
}

void replay_describe_span(const struct replay *replay, char *text, size_t size)
{
    char from[CLOCK_TEXT_SIZE], to[CLOCK_TEXT_SIZE], length[TEXT_NUMBER_SIZE], count[TEXT_NUMBER_SIZE];
    int64_t intervals = replay->last.number - replay->first.number;
    text_format(text, size, "%s to %s (%s, %s interval%s)", clock_format(replay->first.wall_ns, from),
                clock_format(replay->last.wall_ns, to),
                text_duration(replay->last.elapsed_ns - replay->first.elapsed_ns, length),
                text_thousands((uint64_t)intervals, count), intervals == 1 ? "" : "s");
}

int replay_check_span(const struct replay *replay, struct error *error)
{
    const struct moment *from = &replay->from, *to = &replay->to;
    bool is_reversed = from->kind == MOMENT_BEFORE_END ? from->ns <= to->ns : from->ns >= to->ns;
    if (from->kind && from->kind != MOMENT_TIME_OF_DAY && from->kind == to->kind && is_reversed)
        return error_set(error,
                         "--from must be before --to; a +DURATION counts from the recording's start in both");
    return 0;
}
