#include "store/replay.h"

#include <malloc.h>

#include "analysis/merge/merge.h"
#include "analysis/vm_match.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

int replay_check_vms(const struct replay *replay, struct error *error)
{
    VEC_EACH(pattern, &replay->vms) {
        struct vm_search search = {.pattern = *pattern};
        VEC_EACH(vm, &replay->known_vms)
            vm_search_offer(&search, vm);
        if (vm_search_finish(&search, error) < 0)
            return error_prefix(error, "%s", replay->path);
    }
    return 0;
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

struct replay_pass {
    struct replay *replay;
    struct replay_hook hook;
    struct merge *merge;
    struct sample chosen;
    size_t heap_before;
};

static int take_sample(struct replay_pass *pass, const struct sample *sample, uint64_t shift_ns,
                       bool ends_interval, struct error *error)
{
    const struct replay_hook *hook = &pass->hook;
    struct sample *chosen = &pass->chosen;
    chosen->wall_ns = sample->wall_ns;
    chosen->elapsed_ns = sample->elapsed_ns + shift_ns;
    chosen->vms.count = 0;
    VEC_EACH(vm, &sample->vms)
        if (hook->wants_all_vms || replay_has_chosen(pass->replay, &vm->vm))
            VEC_PUSH(&chosen->vms, *vm);
    if (hook->sample && hook->sample(hook->context, chosen, error) < 0)
        return -1;
    const struct snapshot *interval = merge_add(pass->merge, chosen);
    return hook->interval && ends_interval
               ? hook->interval(hook->context, interval, chosen->elapsed_ns, error)
               : 0;
}

/* No VM's readings go on across this. */
static int take_break(struct replay_pass *pass, struct recording_tick when, uint64_t shift_ns,
                      bool ends_interval, struct error *error)
{
    return take_sample(pass, &(struct sample){when.wall_ns, .elapsed_ns = when.elapsed_ns}, shift_ns,
                       ends_interval, error);
}

/* Those of a history's damaged file, from `number` on, are empty, so that they are as many as was planned. */
static int skip_intervals(struct replay_pass *pass, struct replay_part *part, int64_t number,
                          struct error *error)
{
    if (!part->is_damaged) {
        log_message("%s; the rest of its span has no data", error->text);
        uint64_t from_ns = number > part->first.number ? pass->chosen.wall_ns : part->first.wall_ns;
        VEC_PUSH(&pass->replay->gaps, ((struct wall_span){from_ns, part->last.wall_ns}));
    }
    part->is_damaged = true;
    for (; number <= part->last.number; number++)
        if (take_break(pass, part->last, part->shift_ns, number > part->first.number, error) < 0)
            return -1;
    return 0;
}

static int read_part(struct replay_pass *pass, struct replay_part *part, struct recording *recording,
                     struct error *error)
{
    bool is_first = part == pass->replay->parts.items;
    bool has_baseline = part->continues && !part[-1].is_damaged;
    if (!is_first && !part->continues && take_break(pass, part->first, part->shift_ns, true, error) < 0)
        return -1;
    for (int64_t number = part->first.number + has_baseline; number <= part->last.number; number++) {
        const struct sample *sample = recording ? recording_read(recording, number, error) : NULL;
        if (!sample)
            return pass->replay->is_history ? skip_intervals(pass, part, number, error) : -1;
        if (take_sample(pass, sample, part->shift_ns, number > part->first.number, error) < 0 ||
            check_memory(recording_facts(recording), pass->heap_before, error) < 0)
            return -1;
    }
    return 0;
}

int replay_run(struct replay *replay, struct replay_hook hook, struct snapshot *totals, struct error *error)
{
    struct replay_pass pass = {replay, hook, .merge = merge_create(totals != NULL)};
    int result = 0;
    for (size_t i = 0; i < replay->parts.count && result == 0; i++) {
        struct replay_part *part = &replay->parts.items[i];
        struct recording *opened = part->recording ? NULL : recording_open(part->path, error);
        pass.heap_before = heap_bytes();
        result = read_part(&pass, part, opened ? opened : part->recording, error);
        recording_close(opened);
    }
    if (result == 0 && totals)
        merge_totals(pass.merge, totals);
    VEC_FREE(&pass.chosen.vms);
    merge_destroy(pass.merge);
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
