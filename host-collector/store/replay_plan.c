/* Finds the files and the samples that a span is made of. */
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "history/folder.h"
#include "store/replay.h"

#define AROUND_NS (150 * NS_PER_SECOND)
/* Less than this at either end of the span is only the spacing of a history's samples. */
#define EDGE_GAP_NS (15 * NS_PER_SECOND)

struct span_search {
    struct moment from, to;
    struct recording_tick start, previous; /* of the whole file */
    struct recording_tick first, last;     /* of the span */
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
    const struct moment *from = &search->from, *to = &search->to;
    if (!search->start.number) {
        search->start = *tick;
    } else if ((!from->kind || middle_as(from, &search->previous, tick) >= from->ns) &&
               (!to->kind || middle_as(to, &search->previous, tick) < to->ns)) {
        if (!search->first.number)
            search->first = search->previous;
        search->last = *tick;
    }
    search->previous = *tick;
}

static struct moment resolve(const struct replay *replay, struct moment moment, struct moment_bounds bounds)
{
    char text[256];
    moment = moment_resolve(moment, bounds);
    if (replay->is_history && moment.kind == MOMENT_AFTER_START)
        moment = (struct moment){MOMENT_ABSOLUTE, .ns = quantity_add(bounds.start_ns, moment.ns)};
    if (moment_is_ambiguous(moment, text, sizeof text))
        log_message("%s", text);
    return moment;
}

static struct span_search resolve_span(const struct replay *replay, struct moment_bounds bounds)
{
    struct moment at = resolve(replay, replay->at, bounds);
    if (at.kind)
        return (struct span_search){.from = {at.kind, .ns = quantity_rise(AROUND_NS, at.ns)},
                                    .to = {at.kind, .ns = quantity_add(at.ns, AROUND_NS)}};
    return (struct span_search){.from = resolve(replay, replay->from, bounds),
                                .to = resolve(replay, replay->to, bounds)};
}

static void learn_vms(struct replay *replay, const struct recording_facts *facts)
{
    size_t before = replay->known_vms.count;
    replay->about = facts->about;
    VEC_EACH(vm, &facts->vms) {
        bool is_known = false;
        for (const struct vm_identity *known = replay->known_vms.items;
             before && !is_known && known < replay->known_vms.items + before; known++)
            is_known =
                known->pid == vm->pid && text_equal(known->id, vm->id) && text_equal(known->name, vm->name);
        if (!is_known)
            VEC_PUSH(&replay->known_vms, *vm);
    }
}

static void add_gap(struct replay *replay, uint64_t from_ns, uint64_t to_ns, uint64_t least_ns)
{
    if (quantity_rise(from_ns, to_ns) >= least_ns)
        VEC_PUSH(&replay->gaps, ((struct wall_span){from_ns, to_ns}));
}

static struct replay_part *add_part(struct replay *replay, const char *path, const struct span_search *found)
{
    struct replay_part part = {memory_copy_string(path), .first = found->first, .last = found->last};
    if (!replay->parts.count) {
        replay->first = replay->last = found->first;
    } else if (!(part.continues = found->first.wall_ns == replay->last.wall_ns)) {
        add_gap(replay, replay->last.wall_ns, found->first.wall_ns, 1);
        replay->last.number++;
        replay->last.elapsed_ns += quantity_rise(replay->last.wall_ns, found->first.wall_ns);
    }
    part.shift_ns = replay->last.elapsed_ns - part.first.elapsed_ns;
    replay->last = (struct recording_tick){replay->last.number + part.last.number - part.first.number,
                                           part.last.wall_ns, part.last.elapsed_ns + part.shift_ns};
    VEC_PUSH(&replay->parts, part);
    return &replay->parts.items[replay->parts.count - 1];
}

static int plan_recording(struct replay *replay, struct recording *recording, struct error *error)
{
    struct span_search search = {0};
    if (recording_caveat(recording, replay->caveat, sizeof replay->caveat))
        log_message("%s: %s", replay->path, replay->caveat);
    /* Some moments depend on where the recording ends. */
    if (MAX(MAX(replay->from.kind, replay->to.kind), replay->at.kind) >= MOMENT_BEFORE_END &&
        recording_each_tick(recording, consider_tick, &search, error) < 0)
        return -1;
    search = resolve_span(replay, (struct moment_bounds){search.start.wall_ns, search.previous.wall_ns,
                                                         search.previous.elapsed_ns});
    if (recording_each_tick(recording, consider_tick, &search, error) < 0)
        return -1;
    if (search.previous.number < 2)
        return error_set(error, "%s has no interval: it ends before its first", replay->path);
    if (!search.last.number) {
        char span[256];
        replay_describe_span(&(struct replay){.first = search.start, .last = search.previous}, span,
                             sizeof span);
        return error_set(error, "%s has no interval in that span: it runs from %s", replay->path, span);
    }
    learn_vms(replay, recording_facts(recording));
    add_part(replay, replay->path, &search)->recording = recording;
    return 0;
}

/* With `takes`, what the file has of the span becomes a part. What comes before any damage still counts. */
static int search_file(struct replay *replay, const struct history_file *file, struct span_search *search,
                       bool takes, struct error *error)
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/%s", replay->path, file->name);
    struct recording *recording = recording_open(path, error);
    int result = recording ? recording_each_tick(recording, consider_tick, search, error) : -1;
    if (takes && search->last.number) {
        learn_vms(replay, recording_facts(recording));
        add_part(replay, path, search);
    }
    recording_close(recording);
    return result;
}

static int find_bounds(struct replay *replay, const history_file_vec *files, struct moment_bounds *bounds,
                       struct error *error)
{
    struct span_search search = {0};
    for (size_t i = files->count; i-- > 0 && !search.previous.number;)
        if (search_file(replay, &files->items[i], &search, false, error) < 0 && error->code == EACCES)
            return -1;
    if (!search.previous.number)
        return error_set(error, "%s holds no history: `vmperf serve --history DIR` keeps one", replay->path);
    *bounds = (struct moment_bounds){UINT64_MAX, .end_ns = search.previous.wall_ns};
    VEC_EACH(file, files)
        bounds->start_ns = MIN(bounds->start_ns, file->start_ns);
    bounds->length_ns = quantity_rise(bounds->start_ns, bounds->end_ns);
    return 0;
}

static int plan_history(struct replay *replay, const history_file_vec *files, struct error *error)
{
    struct moment_bounds bounds = {0};
    if (find_bounds(replay, files, &bounds, error) < 0)
        return -1;
    const struct span_search span = resolve_span(replay, bounds);
    uint64_t from_ns = span.from.kind ? span.from.ns : bounds.start_ns;
    uint64_t to_ns = span.to.kind ? span.to.ns : bounds.end_ns;
    VEC_EACH(file, files) {
        struct span_search search = span;
        bool may_overlap =
            (!span.to.kind || file->start_ns < to_ns) && file->start_ns + 2 * HISTORY_FILE_NS > from_ns;
        if (may_overlap && search_file(replay, file, &search, true, error) < 0)
            log_message("%s; its span has no data", error->text);
    }
    if (!replay->parts.count) {
        char start[CLOCK_TEXT_SIZE], end[CLOCK_TEXT_SIZE];
        return error_set(error, "%s has no data in that span: its history runs from %s to %s", replay->path,
                         clock_format(bounds.start_ns, start), clock_format(bounds.end_ns, end));
    }
    add_gap(replay, from_ns, replay->first.wall_ns, EDGE_GAP_NS);
    add_gap(replay, replay->last.wall_ns, MIN(to_ns, clock_wall_ns()), EDGE_GAP_NS);
    return 0;
}

int replay_open(struct replay *replay, const char *path, struct error *error)
{
    struct stat status;
    replay->path = path;
    replay->is_history = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    if (replay->is_history) {
        history_file_vec files = {0};
        int result = history_folder_list(path, &files, error) < 0 ? -1 : plan_history(replay, &files, error);
        VEC_FREE(&files);
        return result;
    }
    struct recording *recording = recording_open(path, error);
    if (recording && plan_recording(replay, recording, error) == 0)
        return 0;
    recording_close(recording);
    return -1;
}

void replay_deinit(struct replay *replay)
{
    VEC_EACH(part, &replay->parts) {
        recording_close(part->recording);
        free(part->path);
    }
    VEC_FREE(&replay->parts);
    VEC_FREE(&replay->known_vms);
    VEC_FREE(&replay->gaps);
    VEC_FREE(&replay->vms);
}

int replay_check_span(const struct replay *replay, struct error *error)
{
    const struct moment *from = &replay->from, *to = &replay->to;
    bool is_reversed = from->kind == MOMENT_BEFORE_END ? from->ns <= to->ns : from->ns >= to->ns;
    if (replay->at.kind && (from->kind || to->kind))
        return error_set(error, "give either --at, or --from and --to");
    if (from->kind && from->kind != MOMENT_TIME_OF_DAY && from->kind == to->kind && is_reversed)
        return error_set(error,
                         "--from must be before --to; a +DURATION counts from the recording's start in both");
    return 0;
}
